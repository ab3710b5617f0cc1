// Attention's two products for a single query, as in decoding. Memory sets their pace, so they take several
// heads at once, and read each key and value once, along its row.
#pragma once

#include <algorithm>
#include <cstdint>

#include <switchyard/core/matrix.hpp>
#include <switchyard/kernels/simd/vec.hpp>

namespace switchyard::kernels {

/// Keys or values [positions, heads · width]. Each of their heads serves `sharing` heads of the query.
template <class Scalar>
struct HeadRows {
  MatrixView<const Scalar> rows;
  Index width;
  Index sharing;

  /// Calls `body(first, head, rows)` for `Count` positions at a time and each head of the query, with a
  /// pointer to that head at each position. Past the end, the last position is repeated.
  template <int Count>
  SWITCHYARD_INLINE void for_each_run(const auto& body) const {
    const auto ahead = static_cast<std::uintptr_t>(Count * rows.stride) * sizeof(Scalar);
    for (Index first = 0; first < rows.rows; first += Count) {
      for (Index column = 0, head = 0; column < rows.cols; column += width) {
        const Scalar* run[Count];
        SWITCHYARD_UNROLL for (int i = 0; i < Count; ++i) {
          run[i] = rows.row(std::min(first + i, rows.rows - 1)) + column;
          for (Index j = 0; j < width; j += 64 / Index{sizeof(Scalar)})
            prefetch(reinterpret_cast<std::uintptr_t>(run[i] + j) + ahead);
        }
        for (Index i = 0; i < sharing; ++i) body(first, head++, run);
      }
    }
  }
};

namespace detail {

/// Leaves the sum of vector i in lane i of the first.
template <int Block, class V>
SWITCHYARD_INLINE inline void sum_each(V (&vectors)[V::lanes]) {
  SWITCHYARD_UNROLL for (int i = 0; i < Block; ++i) {
    V::template swap_blocks<Block>(vectors[i], vectors[i + Block]);
    vectors[i] = vectors[i] + vectors[i + Block];
  }
  if constexpr (Block > 1) sum_each<Block / 2>(vectors);
}

}  // namespace detail

/// scores(h, j) = head h of the query · that of key j. The rows of `scores` have room up to a multiple of 16.
template <class Scalar>
void score_one_query(InstructionSet isa, const Scalar* query, const HeadRows<Scalar>& keys,
                     MatrixView<RealOf<Scalar>> scores) {
  vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, RealOf<Scalar>>;
    keys.template for_each_run<V::lanes>(
        [&](Index first, Index head, const Scalar* const* run) SWITCHYARD_INLINE {
          V sums[V::lanes];
          SWITCHYARD_UNROLL for (V& sum : sums) sum = V{};
          for_each_vector<V>(keys.width, [&](Index k, Index count) SWITCHYARD_INLINE {
            const V part = load<V>(query + head * keys.width + k, count);
            SWITCHYARD_UNROLL for (int i = 0; i < V::lanes; ++i) sums[i].add_product(
                part, load<V>(run[i] + k, count));
          });
          detail::sum_each<V::lanes / 2>(sums);
          sums[0].store(&scores(head, first));
        });
  });
}

/// Head h of `mixed` += Σ p(h, j) · that of value j. The rows of `p` have zeros up to a multiple of 16.
template <class Scalar, class Real = RealOf<Scalar>>
void mix_one_query(InstructionSet isa, MatrixView<Real> p, const HeadRows<Scalar>& values, Real* mixed) {
  vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, Real>;
    constexpr int positions = 8;
    values.template for_each_run<positions>(
        [&](Index first, Index head, const Scalar* const* run) SWITCHYARD_INLINE {
          V weights[positions];
          SWITCHYARD_UNROLL for (int i = 0; i < positions; ++i) weights[i] = V::all(p(head, first + i));
          for_each_vector<V>(values.width, [&](Index k, Index count) SWITCHYARD_INLINE {
            Real* place = mixed + head * values.width + k;
            V sum = load<V>(place, count);
            SWITCHYARD_UNROLL for (int i = 0; i < positions; ++i)
                sum.add_product(weights[i], load<V>(run[i] + k, count));
            sum.store(place, count);
          });
        });
  });
}

}  // namespace switchyard::kernels
