// Softmax of a row, and its backward pass.
#pragma once

#include <cmath>
#include <limits>
#include <utility>

#include <switchyard/kernels/rows/sums.hpp>
#include <switchyard/kernels/simd/vec.hpp>

namespace switchyard::kernels {

/// A score whose probability is exactly zero. It is finite, so that it also works under -ffast-math.
template <class Real>
inline constexpr Real hidden_score = std::numeric_limits<Real>::lowest() / 4;

namespace detail {

/// The softmax of `size` scores, of which `scores(i, count)` gives a vector. Unless `p` is null it gets them,
/// and then zeros up to `room` or to the end of a vector. Returns the largest score m, and Σ e^(score − m).
template <class V, class Real>
SWITCHYARD_INLINE inline std::pair<Real, Real> softmax_of(const auto& scores, Index size, Real* p,
                                                          Index room) {
  // The last vector, whole or not, stays in a register: a load waits long for a partial store.
  const Index last = (size - 1) / V::lanes * V::lanes;
  V end = scores(last, size - last);
  end = end.first(size - last, end.v[0]);
  V largest = end;
  for (Index i = 0; i < last; i += V::lanes) largest = max(largest, scores(i, Index{V::lanes}));
  const Real shift = largest.largest();
  V sum{};
  for (Index i = 0; i < last; i += V::lanes) {
    const V power = exp(scores(i, Index{V::lanes}) - shift);
    if (p != nullptr) power.store(p + i);
    sum = sum + power;
  }
  const V end_power = exp(end - shift).first(size - last, 0);
  const Real total = (sum + end_power).sum();
  if (p != nullptr) {
    const Real inverse = 1 / total;
    for (Index i = 0; i < last; i += V::lanes) (load<V>(p + i) * inverse).store(p + i);
    (end_power * inverse).store(p + last, room - last);
  }
  return {shift, total};
}

}  // namespace detail

/// p = softmax(h), in place if the two are the same. Returns logsumexp(h), which is all that it does
/// for a null `p`. `size` is at least 1.
template <class Real>
Real softmax_row(InstructionSet isa, const Real* h, Real* p, Index size) {
  const auto [shift, total] = vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, Real>;
    return detail::softmax_of<V>(
        [&](Index i, Index count) SWITCHYARD_INLINE { return load<V>(h + i, count); }, size, p, size);
  });
  return shift + std::log(total);
}

/// The first `visible` scores become softmax(score + bias), and the others zeros, up to `room`, which is a
/// multiple of 16. `bias` may be null.
template <class Real>
void softmax_of_visible(InstructionSet isa, Real* scores, const Real* bias, Index visible, Index room) {
  vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, Real>;
    const auto biased = [&](Index i, Index count) SWITCHYARD_INLINE {
      return bias == nullptr ? load<V>(scores + i) : load<V>(scores + i, count) + load<V>(bias + i, count);
    };
    if (visible > 0) detail::softmax_of<V>(biased, visible, scores, room);
    for (Index i = round_up(visible, V::lanes); i < room; i += V::lanes) V{}.store(scores + i);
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
