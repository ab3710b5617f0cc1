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

  void split(const auto* plain, Real* to) const {
    std::fill_n(to, split_size(), Real{0});
    for (Index part = 0; part < parts; ++part, to += part_size()) {
      for (Index j = part, k = 0; j < rows.cols; j += parts) to[k++] = static_cast<Real>(plain[j]);
    }
  }
  template <class Plain>
  void join(const Real* from, Plain* plain) const {
    for (Index part = 0; part < parts; ++part, from += part_size()) {
      for (Index j = part, k = 0; j < rows.cols; j += parts) plain[j] = static_cast<Plain>(from[k++]);
    }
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
        auto words = reinterpret_cast<typename V::Words>(values[0].v);
        values[0].v = reinterpret_cast<typename V::Reals>(words << 16);
        Target::keep_high_halves(words);
        values[1].v = reinterpret_cast<typename V::Reals>(words);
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
