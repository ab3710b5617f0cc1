// The element-wise parts of the optimizers.
#pragma once

#include <switchyard/kernels/operand.hpp>
#include <switchyard/kernels/simd/vec.hpp>

namespace switchyard::kernels {

template <class Real>
struct AdamStep {
  Real gradient_scale;
  Real beta1;
  Real beta2;
  Real epsilon;
  Real rate;        ///< learning rate / (1 − β₁^t)
  Real root_scale;  ///< 1 / sqrt(1 − β₂^t)
  Real shrink;      ///< 1 − learning rate · weight decay
};

/// m = β₁ m + (1 − β₁) g;  v = β₂ v + (1 − β₂) g²;  w = shrink · w − rate · m / (root_scale · sqrt(v) + ε)
template <class Real>
void adamw_update(InstructionSet isa, const AdamStep<Real>& step, const Real* g, Real* m, Real* v, Real* w,
                  Index size) {
  vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, Real>;
    // An idle expert's moments decay for ever, and subnormal numbers are slow.
    const V tiny = V::all(static_cast<Real>(1e-35));
    for_each_vector<V>(size, [&](Index i, Index count) SWITCHYARD_INLINE {
      const V gradient = load<V>(g + i, count) * step.gradient_scale;
      const V first = load<V>(m + i, count) * step.beta1 + gradient * (1 - step.beta1);
      const V second = load<V>(v + i, count) * step.beta2 + gradient * gradient * (1 - step.beta2);
      if_greater(max(first, V{} - first), tiny, first, V{}).store(m + i, count);
      if_greater(second, tiny, second, V{}).store(v + i, count);
      const V change = first * step.rate / (sqrt(second) * step.root_scale + step.epsilon);
      (load<V>(w + i, count) * step.shrink - change).store(w + i, count);
    });
  });
}

/// out = keep · out + scale · x ⊙ y + shift. With `keep` = 0, `out` is not read.
template <class Real>
void blend_product(InstructionSet isa, Real keep, Real scale, const Real* x, const Real* y, Real shift,
                   Real* out, Index size) {
  vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, Real>;
    for_each_vector<V>(size, [&](Index i, Index count) SWITCHYARD_INLINE {
      const V added = load<V>(x + i, count) * load<V>(y + i, count) * scale + shift;
      (keep == 0 ? added : load<V>(out + i, count) * keep + added).store(out + i, count);
    });
  });
}

/// Returns Σ g², and adds each g² to `column_sums` and Σ w² to `weight_sum`. Memory serves the two rows
/// faster together.
template <class Real>
Real add_squares(InstructionSet isa, const Real* g, const Real* w, Real* column_sums, double& weight_sum,
                 Index size) {
  return vectorized(isa, [=, &weight_sum]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, Real>;
    V weights{};
    const Real sum = sum_over_vectors<V>(size, [&](Index i, Index count, V& gradients) SWITCHYARD_INLINE {
      const V square = load<V>(g + i, count) * load<V>(g + i, count);
      (load<V>(column_sums + i, count) + square).store(column_sums + i, count);
      gradients = gradients + square;
      weights.add_product(load<V>(w + i, count), load<V>(w + i, count));
    });
    weight_sum += weights.sum();
    return sum;
  });
}

/// Σ (scale · x ⊙ y)²
template <class Real>
Real squares_of_product(InstructionSet isa, Real scale, const Real* x, const Real* y, Index size) {
  return vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, Real>;
    return sum_over_vectors<V>(size, [&](Index i, Index count, V& sum) SWITCHYARD_INLINE {
      const V product = load<V>(x + i, count) * load<V>(y + i, count) * scale;
      sum.add_product(product, product);
    });
  });
}

/// out = 1 / sqrt(x)
template <class Real>
void inverse_root(InstructionSet isa, const Real* x, Real* out, Index size) {
  vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, Real>;
    for_each_vector<V>(size, [&](Index i, Index count) SWITCHYARD_INLINE {
      (V::all(1) / sqrt(load<V>(x + i, count).first(count, 1))).store(out + i, count);
    });
  });
}

SWITCHYARD_COMPILED(adamw_update<float>);
SWITCHYARD_COMPILED(blend_product<float>);
SWITCHYARD_COMPILED(add_squares<float>);
SWITCHYARD_COMPILED(squares_of_product<float>);
SWITCHYARD_COMPILED(inverse_root<float>);

}  // namespace switchyard::kernels
