// Turns pairs of values in a plane, for rotary positions.
#pragma once

#include <switchyard/kernels/simd/vec.hpp>

namespace switchyard::kernels {

/// Turns each pair (x[i], x[i + pairs]) by `direction` (1 or −1) times an angle, whose cosine is turns[i] and
/// whose sine is turns[i + pairs].
template <class Scalar, class Real>
void rotate_row(InstructionSet isa, const Real* turns, Real direction, Scalar* x, Index pairs) {
  vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, Real>;
    for_each_vector<V>(pairs, [&](Index i, Index count) SWITCHYARD_INLINE {
      const V cosine = load<V>(turns + i, count);
      const V sine = load<V>(turns + pairs + i, count) * direction;
      const V first = load<V>(x + i, count);
      const V second = load<V>(x + pairs + i, count);
      (first * cosine - second * sine).store(x + i, count);
      (second * cosine + first * sine).store(x + pairs + i, count);
    });
  });
}

}  // namespace switchyard::kernels
