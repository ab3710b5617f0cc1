// The hidden activations of a feed-forward network. Their backward passes include that of dropout.
#pragma once

#include <switchyard/kernels/rows/noise.hpp>
#include <switchyard/kernels/simd/vec.hpp>

namespace switchyard::kernels {

/// GELU and SiLU are both a · sigmoid(u), where u = linear · a + cubic · a³.
struct SmoothRamp {
  double linear = 1;
  double cubic = 0;

  /// sigmoid(u)
  template <class Real, class V>
  [[nodiscard]] SWITCHYARD_INLINE V gate(const V& a) const {
    const V minus_u = a * (a * a * -static_cast<Real>(cubic) - static_cast<Real>(linear));
    const V s = V::all(1) / (exp(min(V::all(80), minus_u)) + 1);
    return if_greater(minus_u, V::all(80), V{}, s);
  }
};

inline constexpr SmoothRamp silu{};
/// The tanh form, since (1 + tanh v) / 2 = sigmoid(2v). The first number is 2 · sqrt(2/π).
inline constexpr SmoothRamp gelu{1.5957691216057307, 1.5957691216057307 * 0.044715};

/// h = max(h, 0), in place. A NaN stays a NaN. A bfloat16 needs no widening: as a signed integer, it is below
/// −127 just where it is negative and no NaN.
template <class Scalar>
void relu_rows(InstructionSet isa, MatrixView<Scalar> h) {
  vectorized(isa, [h]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, RealOf<Scalar>>;
    constexpr Index per_vector = Target::bytes / sizeof(Scalar);
    for (Index i = 0; i < h.rows; ++i) {
      for (Index j = 0; j < h.cols; j += per_vector) {
        const Index bytes = (h.cols - j) * Index{sizeof(Scalar)};
        V values = V::load_bytes(&h(i, j), bytes);
        if constexpr (std::same_as<Scalar, bfloat16>) {
          using Bits = Native<std::int16_t, per_vector>;
          auto bits = reinterpret_cast<Bits>(values.v);
          Target::if_greater(bits, Bits{} - 127, bits, Bits{}, bits);
          values.v = reinterpret_cast<V::Reals>(bits);
        } else {
          values = max(V{}, values);
        }
        bytes < Target::bytes ? Target::store_first(&h(i, j), values.v, bytes)
                              : V::store_lanes(&h(i, j), values.v, V::lanes);
      }
    }
  });
}

/// Turns dh into da, in place. h is positive just where the unit was on and kept, so nothing is drawn again.
template <class Scalar>
void relu_backward_row(InstructionSet isa, const Scalar* h, double dropout_rate, Scalar* d, Index size) {
  const auto kept = static_cast<RealOf<Scalar>>(1 / (1 - dropout_rate));
  vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, RealOf<Scalar>>;
    for_each_vector<V>(size, [&](Index i, Index count) SWITCHYARD_INLINE {
      if_greater(load<V>(h + i, count), V{}, load<V>(d + i, count) * kept, V{}).store(d + i, count);
    });
  });
}

/// h = ramp(a) ⊙ linear, where a null `linear` reads as ones.
template <class Scalar>
void ramp_row(InstructionSet isa, SmoothRamp ramp, const Scalar* a, const Scalar* linear, Scalar* h,
              Index size) {
  vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, RealOf<Scalar>>;
    for_each_vector<V>(size, [&](Index i, Index count) SWITCHYARD_INLINE {
      const V x = load<V>(a + i, count);
      const V out = x * ramp.gate<RealOf<Scalar>>(x);
      (linear == nullptr ? out : out * load<V>(linear + i, count)).store(h + i, count);
    });
  });
}

/// Turns dh into da, in place, and writes d_linear if there is a `linear`. With s = sigmoid(u),
/// ramp′(a) = s + a·s·(1 − s)·u′.
template <class Scalar>
void ramp_backward_row(InstructionSet isa, SmoothRamp ramp, const Scalar* a, const Scalar* linear,
                       const Noise& noise, Scalar* d, Scalar* d_linear, Index size) {
  using Real = RealOf<Scalar>;
  vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, Real>;
    for_each_vector<V>(size, [&](Index i, Index count) SWITCHYARD_INLINE {
      const V x = load<V>(a + i, count);
      const V s = ramp.gate<Real>(x);
      const V slope = s + x * s * (V::all(1) - s) *
                              (x * x * (3 * static_cast<Real>(ramp.cubic)) + static_cast<Real>(ramp.linear));
      V dh = load<V>(d + i, count) * noise.factors<V>(i);
      if (linear != nullptr) {
        (dh * x * s).store(d_linear + i, count);
        dh = dh * load<V>(linear + i, count);
      }
      (dh * slope).store(d + i, count);
    });
  });
}

}  // namespace switchyard::kernels
