// Attention's two products for a single position, as in decoding, with the queries that share one head of
// keys. Memory sets their pace, so they read each key and value once, and never copy it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include <switchyard/core/matrix.hpp>
#include <switchyard/kernels/simd/vec.hpp>

namespace switchyard::kernels {

/// One head's keys or values [positions, width].
///
/// bfloat16 widens fastest as the even and the odd values of 32-bit words. So what meets these rows is
/// *split* alike: into `parts` runs of part_size() values, padded with zeros.
template <class Key>
struct HeadRows {
  using Real = RealOf<Key>;
  static constexpr int parts = std::same_as<Key, bfloat16> ? 2 : 1;

  MatrixView<const Key> rows;
  const Key* next = nullptr;  ///< The rows that will be read after these, to be fetched ahead.

  [[nodiscard]] Index part_size() const { return round_up(ceil_div(rows.cols, parts), 16); }
  [[nodiscard]] Index split_size() const { return parts * part_size(); }

  /// Each row of `plain` is as wide as these.
  template <class Plain>
  void split(InstructionSet isa, MatrixView<const Plain> plain, MatrixView<Real> to) const {
    vectorized(isa, [=, size = part_size()]<class Target>(Target) SWITCHYARD_INLINE {
      using V = Vec<Target, Real>;
      for (Index i = 0; i < plain.rows; ++i) {
        const auto from = [&](Index j) SWITCHYARD_INLINE {
          return j < plain.cols ? load<V>(&plain(i, j), plain.cols - j) : V{};
        };
        for (Index k = 0; k < size; k += V::lanes) {
          if constexpr (parts == 1) {
            from(k).store(&to(i, k));
          } else {
            const V first = from(2 * k);
            const V second = from(2 * k + V::lanes);
            V::template every_second<0>(first, second).store(&to(i, k));
            V::template every_second<1>(first, second).store(&to(i, size + k));
          }
        }
      }
    });
  }
  template <class Plain>
  void join(InstructionSet isa, MatrixView<const Real> from, MatrixView<Plain> plain) const {
    vectorized(isa, [=, size = part_size()]<class Target>(Target) SWITCHYARD_INLINE {
      using V = Vec<Target, Real>;
      for (Index i = 0; i < plain.rows; ++i) {
        for (Index j = 0; j < plain.cols; j += V::lanes) {
          const Index k = j / (parts * V::lanes) * V::lanes;
          V values = load<V>(&from(i, k));
          if constexpr (parts == 2) {
            const V odd = load<V>(&from(i, size + k));
            // NOLINTNEXTLINE(misc-redundant-expression): it overlooks the template arguments
            values = j == 2 * k ? V::template in_turn<0>(values, odd) : V::template in_turn<1>(values, odd);
          }
          values.store(&plain(i, j), plain.cols - j);
        }
      }
    });
  }

  /// Calls `body(first, run)` for `Count` positions at a time, with a pointer to each. Past the end, the last
  /// position is repeated.
  template <int Count>
  SWITCHYARD_INLINE void for_each_run(const auto& body) const {
    constexpr Index lead = 16;
    for (Index first = 0; first < rows.rows; first += Count) {
      const Key* run[Count];
      SWITCHYARD_UNROLL for (int i = 0; i < Count; ++i) run[i] = rows.row(std::min(first + i, rows.rows - 1));
      const bool is_near_end = first + lead >= rows.rows;
      const Index row =
          is_near_end ? first - std::max<Index>(round_up(rows.rows, Count) - lead, 0) : first + lead;
      const auto ahead = reinterpret_cast<std::uintptr_t>(is_near_end ? next : rows.data) +
                         static_cast<std::uintptr_t>(row * rows.stride) * sizeof(Key);
      for (Index j = 0; j < Count * rows.cols * Index{sizeof(Key)}; j += 64)
        prefetch<1>(ahead + static_cast<std::uintptr_t>(j));
      body(first, run);
    }
  }

  /// Calls `body(k, load)` for each vector of a part. `load(row, values)` gives that vector of each part.
  template <class Target>
  SWITCHYARD_INLINE void for_each_vector(const auto& body) const {
    using V = Vec<Target, Real>;
    const auto spread = [](const void* from, V(&values)[parts]) SWITCHYARD_INLINE {
      values[0] = V::template load<Real>(from);
      if constexpr (parts == 2) {
        auto words = reinterpret_cast<V::Words>(values[0].v);
        values[0].v = reinterpret_cast<V::Reals>(words << 16);
        Target::keep_high_halves(words);
        values[1].v = reinterpret_cast<V::Reals>(words);
      }
    };
    Index k = 0;
    for (; (k + V::lanes) * parts <= rows.cols; k += V::lanes)
      body(k, [&](const Key* row, V(&values)[parts]) SWITCHYARD_INLINE { spread(row + k * parts, values); });
    if (k * parts == rows.cols) return;
    body(k, [&](const Key* row, V(&values)[parts]) SWITCHYARD_INLINE {
      std::byte padded[sizeof(V)] = {};
      std::memcpy(padded, row + k * parts,
                  static_cast<std::size_t>(rows.cols - k * parts) * sizeof(Key) % sizeof(V));
      spread(padded, values);
    });
  }
};

/// scores(h, j) = query h · key j. The queries are split. The rows of `scores` have room up to a multiple
/// of 16.
template <class Key, class Real = RealOf<Key>>
void score_one_query(InstructionSet isa, MatrixView<Real> queries, const HeadRows<Key>& keys,
                     MatrixView<Real> scores) {
  vectorized(isa, [=, part_size = keys.part_size()]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, Real>;
    constexpr int parts = HeadRows<Key>::parts;
    keys.template for_each_run<V::lanes>([&](Index first, const Key* const* run) SWITCHYARD_INLINE {
      for (Index head = 0; head < queries.rows; ++head) {
        V sums[V::lanes];
        SWITCHYARD_UNROLL for (V& sum : sums) sum = V{};
        keys.template for_each_vector<Target>([&](Index k, const auto& load_key) SWITCHYARD_INLINE {
          V query[parts];
          SWITCHYARD_UNROLL for (int p = 0; p < parts; ++p) query[p] =
              load<V>(&queries(head, p * part_size + k));
          SWITCHYARD_UNROLL for (int i = 0; i < V::lanes; ++i) {
            V key[parts];
            load_key(run[i], key);
            SWITCHYARD_UNROLL for (int p = 0; p < parts; ++p) sums[i].add_product(query[p], key[p]);
          }
        });
        V::reduce_each(sums, [](const V& a, const V& b) SWITCHYARD_INLINE { return a + b; });
        sums[0].store(&scores(head, first));
      }
    });
  });
}

/// Row h of `mixed`, which is split, += Σ p(h, j) · value j. The rows of `p` have zeros up to a multiple
/// of 16.
template <class Key, class Real = RealOf<Key>>
void mix_one_query(InstructionSet isa, MatrixView<Real> p, const HeadRows<Key>& values,
                   MatrixView<Real> mixed) {
  vectorized(isa, [=, part_size = values.part_size()]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, Real>;
    constexpr int parts = HeadRows<Key>::parts;
    constexpr int positions = 8;
    values.template for_each_run<positions>([&](Index first, const Key* const* run) SWITCHYARD_INLINE {
      for (Index head = 0; head < p.rows; ++head) {
        V weights[positions];
        SWITCHYARD_UNROLL for (int i = 0; i < positions; ++i) weights[i] = V::all(p(head, first + i));
        values.template for_each_vector<Target>(
            [&, own = mixed.row(head)](Index k, const auto& load_value) SWITCHYARD_INLINE {
              V sums[parts];
              SWITCHYARD_UNROLL for (int j = 0; j < parts; ++j) sums[j] = load<V>(own + j * part_size + k);
              SWITCHYARD_UNROLL for (int i = 0; i < positions; ++i) {
                V value[parts];
                load_value(run[i], value);
                SWITCHYARD_UNROLL for (int j = 0; j < parts; ++j) sums[j].add_product(weights[i], value[j]);
              }
              SWITCHYARD_UNROLL for (int j = 0; j < parts; ++j) sums[j].store(own + j * part_size + k);
            });
      }
    });
  });
}

}  // namespace switchyard::kernels
