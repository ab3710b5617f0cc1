// What a kernel needs of a target, written for any processor, and the 128-bit target that every build has.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __aarch64__
#include <arm_neon.h>
#endif

#include <switchyard/core/basics/scalar.hpp>
#include <switchyard/core/basics/size.hpp>

// Kernels gain nothing when g++ tracks the ranges and bits of their values, and it slows every build.
#if __has_attribute(optimize)
#define SWITCHYARD_KERNEL(attribute) __attribute__((attribute, optimize("no-tree-vrp", "no-tree-bit-ccp")))
#else
#define SWITCHYARD_KERNEL(attribute) __attribute__((attribute))
#endif
#define SWITCHYARD_INLINE SWITCHYARD_KERNEL(always_inline)
#define SWITCHYARD_UNROLL _Pragma("GCC unroll 16")

namespace switchyard::kernels {

template <class T, int Lanes>
struct NativeVector {
  typedef T type __attribute__((vector_size(sizeof(T) * Lanes)));  // NOLINT(modernize-use-using)
};
template <class T, int Lanes>
using Native = NativeVector<T, Lanes>::type;

/// A vector in memory of any alignment and type. g++ would turn a memcpy of 16 bytes into a pair of integers,
/// and then keep a tile's sums on the stack.
template <class Vector>
struct [[gnu::packed, gnu::may_alias]] Unaligned {
  Vector value;
};

/// Any processor, through the compiler's vector extensions. The other targets replace what they do better.
template <int Bytes, int Registers>
struct Portable {
  static constexpr int bytes = Bytes;
  static constexpr int registers = Registers;
  /// Whether a tile gains by widening narrow weights itself, instead of reading a widened copy.
  static constexpr bool widens_quickly = true;

  template <class Vector>
  SWITCHYARD_INLINE static void add_product(Vector& sum, const Vector& a, const Vector& b) {
    sum += a * b;
  }

  template <class Vector, class Real>
  SWITCHYARD_INLINE static void broadcast(Vector& out, Real value) {
    out = value - Vector{};  // unlike an addition, this keeps −0 and so costs nothing
  }

  template <class Vector>
  SWITCHYARD_INLINE static void take_root(Vector& value) {
    for (std::size_t i = 0; i < sizeof value / sizeof value[0]; ++i) value[i] = std::sqrt(value[i]);
  }

  /// out = a > b ? yes : no, lane by lane. Kernels compare vectors only through this.
  template <class Vector>
  SWITCHYARD_INLINE static void if_greater(Vector& out, const Vector& a, const Vector& b, const Vector& yes,
                                           const Vector& no) {
    out = a > b ? yes : no;
  }

  /// Clears the low 16 bits of each word.
  template <class Vector>
  SWITCHYARD_INLINE static void keep_high_halves(Vector& words) {
    words &= 0xFFFF'0000U;
  }

  /// Stores to an aligned place without reading its cache line first. finish_streaming() must follow.
  template <class Vector, class Real>
  SWITCHYARD_INLINE static void stream(Real* to, const Vector& value) {
    reinterpret_cast<Unaligned<Vector>*>(to)->value = value;
  }

  /// The first `bytes` bytes, of any alignment, and zeros. They are fewer than the vector has.
  template <class Vector>
  SWITCHYARD_INLINE static void load_first(Vector& out, const void* from, Index bytes) {
    Vector padded{};
    if (bytes > 0) std::memcpy(&padded, from, static_cast<std::size_t>(bytes));
    out = padded;
  }
  template <class Vector>
  SWITCHYARD_INLINE static void store_first(void* to, const Vector& value, Index bytes) {
    const Vector spilled = value;  // only this branch then needs the value in memory
    if (bytes > 0) std::memcpy(to, &spilled, static_cast<std::size_t>(bytes));
  }

  /// Cuts each word down to a T. With SSE2, g++ would go lane by lane in a single step.
  template <class T, class Vector>
  SWITCHYARD_INLINE static void store_low_bits(T* to, const Vector& words) {
    const auto halves = __builtin_convertvector(words, Native<std::uint16_t, Bytes / 4>);
    const auto narrow = __builtin_convertvector(halves, Native<std::make_unsigned_t<T>, Bytes / 4>);
    std::memcpy(to, &narrow, sizeof narrow);
  }

  /// Reads one vector's worth of Stored values from memory of any alignment.
  template <class Vector, class Stored>
  SWITCHYARD_INLINE static void widen(Vector& out, const void* from, std::type_identity<Stored> /*type*/) {
    using Real = std::remove_reference_t<decltype(out[0])>;
    constexpr int lanes = sizeof(Vector) / sizeof(Real);
    if constexpr (std::is_arithmetic_v<Stored>) {
      out = __builtin_convertvector((static_cast<const Unaligned<Native<Stored, lanes>>*>(from)->value),
                                    Vector);
    } else if constexpr (std::same_as<Stored, bfloat16>) {
      const auto stored = static_cast<const Unaligned<Native<std::uint16_t, lanes>>*>(from)->value;
      const auto bits = __builtin_convertvector(stored, Native<std::uint32_t, lanes>) << 16;
      out = __builtin_convertvector(reinterpret_cast<Native<float, lanes>>(bits), Vector);
    } else {
      Stored stored[lanes];
      std::memcpy(static_cast<void*>(stored), from, sizeof stored);
      for (int i = 0; i < lanes; ++i) out[i] = static_cast<float>(stored[i]);
    }
  }
};

#ifdef __aarch64__
struct Baseline : Portable<16, 32> {
  using Portable::add_product;
  SWITCHYARD_INLINE static void add_product(Native<float, 4>& sum, const Native<float, 4>& a,
                                            const Native<float, 4>& b) {
    sum = vfmaq_f32(sum, a, b);
  }
};
#else
struct Baseline : Portable<16, 16> {
  static constexpr bool widens_quickly = false;  // SSE2 has no widening loads
};
#endif

}  // namespace switchyard::kernels
