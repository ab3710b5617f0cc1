// Random factors for the features of one row: dropout and jitter. They are drawn again in the backward pass,
// never stored.
#pragma once

#include <cstdint>

#include <switchyard/core/random.hpp>
#include <switchyard/kernels/operand.hpp>
#include <switchyard/kernels/simd/vec.hpp>

namespace switchyard::kernels {

struct Noise {
  enum class Kind : std::uint8_t {
    dropout,  ///< 0 with probability `rate`, else 1 / (1 − rate).
    jitter,   ///< Uniform between 1 − rate and 1 + rate.
  };
  Kind kind = Kind::dropout;
  double rate = 0;
  RandomStream stream{};
  Index first_feature = 0;  ///< The feature number of the row's first value.

  /// The factors for one vector of values, from the i-th on. They are the same on every target.
  template <class V>
  [[nodiscard]] SWITCHYARD_INLINE V factors(Index i) const {
    using Real = std::remove_reference_t<decltype(V{}.v[0] + 0)>;
    if (rate == 0) return V::all(1);
    typename V::Words bits;
    V::count_from(bits, static_cast<std::uint32_t>(first_feature + i));
    stream.hash_features(bits);
    const auto top = reinterpret_cast<V::Integers>(bits);
    const V uniform = V{__builtin_convertvector(top, typename V::Reals)} * Real{0x1p-24};
    const auto level = static_cast<Real>(rate);
    if (kind == Kind::jitter) return uniform * (2 * level) + (1 - level);
    return if_greater(V::all(level), uniform, V{}, V::all(1 / (1 - level)));
  }
};

inline Noise dropout(double rate, RandomStream stream, Index first_feature = 0) {
  return {Noise::Kind::dropout, rate, stream, first_feature};
}

inline Noise jitter(double rate, RandomStream stream) { return {Noise::Kind::jitter, rate, stream}; }

/// y (+)= scale · noise ⊙ x, in place if the two are the same. It is its own backward pass.
template <class X, class Y>
void noisy_row(InstructionSet isa, const X* x, const Noise& noise, Y* y, Index size,
               Write write = Write::replace, RealOf<Y> scale = 1) {
  vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, RealOf<Y>>;
    for_each_vector<V>(size, [&](Index i, Index count) SWITCHYARD_INLINE {
      V sum = write == Write::add ? load<V>(y + i, count) : V{};
      sum.add_product(load<V>(x + i, count) * scale, noise.factors<V>(i));
      sum.store(y + i, count);
    });
  });
}

}  // namespace switchyard::kernels
