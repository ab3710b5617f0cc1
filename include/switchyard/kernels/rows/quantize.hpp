// Rounds a row of floats to int8, with one scale.
#pragma once

#include <cstdint>
#include <cstring>

#include <switchyard/kernels/simd/vec.hpp>

namespace switchyard::kernels {

/// The larger of each two magnitudes, or a NaN. Without their signs, floats have the order of their bits, in
/// which NaN comes last. `a` has no sign.
template <class Target, class V = Vec<Target, float>>
SWITCHYARD_INLINE inline V larger_magnitude(const Vec<Target, float>& a, const Vec<Target, float>& b) {
  using Integers = V::Integers;
  const auto first = reinterpret_cast<Integers>(a.v);
  const Integers second = reinterpret_cast<Integers>(b.v) & 0x7FFF'FFFF;
  Integers larger;
  Target::if_greater(larger, second, first, second, first);
  return {reinterpret_cast<V::Reals>(larger)};
}

/// The largest magnitude, or a NaN if there is one. Zeros must follow `values`, up to a multiple of 16.
inline float largest_magnitude(InstructionSet isa, const float* values, Index size) {
  return vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, float>;
    V largest{};
    for (Index i = 0; i < size; i += V::lanes) largest = larger_magnitude(largest, load<V>(values + i));
    return largest.reduce([](const V& a, const V& b) SWITCHYARD_INLINE { return larger_magnitude(a, b); });
  });
}

/// to = values / scale, with halves rounded away from zero. In float, the quotient could cross a half. The
/// inverse is raised by a hair, or an exact half could fall short.
inline void round_to_int8(InstructionSet isa, const float* values, float scale, std::int8_t* to, Index size) {
  vectorized(isa, [=, half_steps = (2 + 0x1p-49) / scale]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, float>;
    for_each_vector<V>(size, [&](Index i, Index count) SWITCHYARD_INLINE {
      const auto wide = __builtin_convertvector(load<V>(values + i, count).v, Native<double, V::lanes>);
      const auto halves = __builtin_convertvector(wide * half_steps, typename V::Integers);
      const auto rounded =
          __builtin_convertvector((halves + 1 + (halves >> 31)) >> 1, Native<std::int16_t, V::lanes>);
      const auto narrow = __builtin_convertvector(rounded, Native<std::int8_t, V::lanes>);
      std::memcpy(to + i, &narrow, static_cast<std::size_t>(count));
    });
  });
}

}  // namespace switchyard::kernels
