// Rounds a row of floats to int8, with one scale.
#pragma once

#include <cstdint>
#include <cstring>

#include <switchyard/kernels/simd/vec.hpp>

namespace switchyard::kernels {

/// The largest of `least` and the magnitudes, or a NaN if there is one. It reads whole vectors.
template <class V>
SWITCHYARD_INLINE inline float largest_magnitude(const float* values, Index size, float least) {
  // Without their signs, floats have the order of their bits, in which NaN comes last.
  using Integers = typename V::Integers;
  auto largest = reinterpret_cast<Integers>(V::all(least).v);
  for (Index i = 0; i < size; i += V::lanes) {
    const Integers bits = reinterpret_cast<Integers>(load<V>(values + i).v) & 0x7FFF'FFFF;
    largest = bits > largest ? bits : largest;
  }
  return V{reinterpret_cast<typename V::Reals>(largest)}.reduce([](const V& a, const V& b) SWITCHYARD_INLINE {
    return V{reinterpret_cast<Integers>(a.v) > reinterpret_cast<Integers>(b.v) ? a.v : b.v};
  });
}

/// Zeros must follow `values`, up to a multiple of 16.
inline float largest_magnitude(InstructionSet isa, const float* values, Index size) {
  return vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    return largest_magnitude<Vec<Target, float>>(values, size, 0);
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
