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
    // The last vector, whole or not, stays in a register: a load waits long for a partial store.
    const Index last = (size - 1) / V::lanes * V::lanes;
    const V end = load<V>(h + last, size - last).first(size - last, h[0]);
    V largest = end;
    for (Index i = 0; i < last; i += V::lanes) largest = max(largest, load<V>(h + i));
    const Real shift = largest.largest();
    V sum{};
    for (Index i = 0; i < last; i += V::lanes) {
      const V power = exp(load<V>(h + i) - shift);
      if (p != nullptr) power.store(p + i);
      sum = sum + power;
    }
    const V end_power = exp(end - shift).first(size - last, 0);
    const Real total = (sum + end_power).sum();
    if (p != nullptr) {
      const Real inverse = 1 / total;
      for (Index i = 0; i < last; i += V::lanes) (load<V>(p + i) * inverse).store(p + i);
      (end_power * inverse).store(p + last, size - last);
    }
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
