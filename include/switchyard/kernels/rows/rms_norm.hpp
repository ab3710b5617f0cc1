// T5's norm of one row, and its backward pass.
#pragma once

#include <cmath>

#include <switchyard/kernels/rows/sums.hpp>
#include <switchyard/kernels/simd/vec.hpp>

namespace switchyard::kernels {

/// y = w ⊙ x · r. Returns r = 1 / sqrt(mean(x²) + ε).
template <class Scalar, class Real>
Real rms_norm_row(InstructionSet isa, const Scalar* x, const Real* w, Real epsilon, Scalar* y, Index size) {
  const Real squares = dot_rows(isa, x, x, size);
  // An overflow would give r = 0, and a diverged model would pass for a merely bad one.
  const Real r = is_finite(squares) ? 1 / std::sqrt(squares / static_cast<Real>(size) + epsilon) : squares;
  vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, Real>;
    for_each_vector<V>(size, [&](Index i, Index count) SWITCHYARD_INLINE {
      (load<V>(x + i, count) * r * load<V>(w + i, count)).store(y + i, count);
    });
  });
  return r;
}

/// With u = x · r and g = w ⊙ dy:  dw += dy ⊙ u  and  dx (+)= r · (g − u · mean(g ⊙ u)).
template <class Scalar, class Real>
void rms_norm_backward_row(InstructionSet isa, const Scalar* x, const Real* w, Real r, const Scalar* dy,
                           Real* dw, Scalar* dx, Index size, Write write) {
  vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, Real>;
    V sum{};
    for_each_vector<V>(size, [&](Index i, Index count) SWITCHYARD_INLINE {
      const V term = load<V>(dy + i, count) * load<V>(x + i, count) * r;
      (load<V>(dw + i, count) + term).store(dw + i, count);
      sum.add_product(term, load<V>(w + i, count));
    });
    const Real along_x = r * sum.sum() / static_cast<Real>(size);
    for_each_vector<V>(size, [&](Index i, Index count) SWITCHYARD_INLINE {
      const V change = (load<V>(w + i, count) * load<V>(dy + i, count) - load<V>(x + i, count) * along_x) * r;
      (write == Write::add ? load<V>(dx + i, count) + change : change).store(dx + i, count);
    });
  });
}

}  // namespace switchyard::kernels
