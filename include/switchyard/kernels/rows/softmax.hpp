// Softmax of a row, and its backward pass.
#pragma once

#include <cmath>
#include <limits>

#include <switchyard/kernels/rows/sums.hpp>
#include <switchyard/kernels/simd/vec.hpp>

namespace switchyard::kernels {

/// A score whose probability is exactly zero. It is finite, so that it also works under -ffast-math.
template <class Real>
inline constexpr Real hidden_score = std::numeric_limits<Real>::lowest() / 4;

/// p = softmax(h), in place if the two are the same. Returns logsumexp(h), which is all that it does
/// for a null `p`. `size` is at least 1.
template <class Real>
Real softmax_row(InstructionSet isa, const Real* h, Real* p, Index size) {
  return vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, Real>;
    V largest = V::all(h[0]);
    for_each_vector<V>(size, [&](Index i, Index count) SWITCHYARD_INLINE {
      largest = max(largest, load<V>(h + i, count).first(count, h[0]));
    });
    const Real shift = largest.largest();
    V sum{};
    for_each_vector<V>(size, [&](Index i, Index count) SWITCHYARD_INLINE {
      const V power = exp(load<V>(h + i, count) - shift).first(count, 0);
      if (p != nullptr) power.store(p + i, count);
      sum = sum + power;
    });
    const Real total = sum.sum();
    const Real inverse = 1 / total;
    for_each_vector<V>(p != nullptr ? size : 0, [&](Index i, Index count) SWITCHYARD_INLINE {
      (load<V>(p + i, count) * inverse).store(p + i, count);
    });
    return shift + std::log(total);
  });
}

template <class Real>
Real logsumexp_row(InstructionSet isa, const Real* h, Index size) {
  return softmax_row<Real>(isa, h, nullptr, size);
}

/// Turns dp into dh = p ⊙ (dp − p·dp + d_logsumexp), in place.
template <class Real>
void softmax_backward_row(InstructionSet isa, const Real* p, Real* d, Index size, Real d_logsumexp = 0) {
  const Real shift = d_logsumexp - dot_rows(isa, p, d, size);
  vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, Real>;
    for_each_vector<V>(size, [&](Index i, Index count) SWITCHYARD_INLINE {
      (load<V>(p + i, count) * (load<V>(d + i, count) + shift)).store(d + i, count);
    });
  });
}

SWITCHYARD_COMPILED(softmax_row<float>);
SWITCHYARD_COMPILED(logsumexp_row<float>);
SWITCHYARD_COMPILED(softmax_backward_row<float>);

}  // namespace switchyard::kernels
