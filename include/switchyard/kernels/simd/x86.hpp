// The targets AVX2 and AVX-512. Their few instructions are in assembly, since <immintrin.h> would add a
// quarter to the time that the compiler takes to read all of Switchyard, Eigen and xtensor.
//
// Operands are written {for AT&T|for Intel}, since a host may compile with -masm=intel.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <cstring>

#include <switchyard/kernels/simd/portable.hpp>

#ifdef __x86_64__
#define SWITCHYARD_AVX2 __attribute__((target("avx2,fma,f16c")))
#define SWITCHYARD_AVX512 __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c")))

/// out = instruction(in)
#define SWITCHYARD_APPLY(instruction, out, in) __asm__(instruction " {%1, %0|%0, %1}" : "=v"(out) : "v"(in))

namespace switchyard::kernels {

/// AddressSanitizer cannot see what assembly reads and writes.
#ifdef __has_feature
inline constexpr bool uses_masks = !__has_feature(address_sanitizer);
#elif defined(__SANITIZE_ADDRESS__)
inline constexpr bool uses_masks = false;
#else
inline constexpr bool uses_masks = true;
#endif

template <class T>
concept Narrow = std::same_as<T, bfloat16> || std::same_as<T, float16> || std::same_as<T, std::int8_t>;

/// Each word has one value of type Stored: a bfloat16 in its low half, an integer, or a float already.
template <class Stored, class Floats, class Words>
SWITCHYARD_INLINE inline void finish_widening(Floats& out, const Words& words) {
  if constexpr (std::integral<Stored>) {
    out = __builtin_convertvector(reinterpret_cast<Native<std::int32_t, sizeof words / 4>>(words), Floats);
  } else {
    out = reinterpret_cast<Floats>(words << (std::same_as<Stored, bfloat16> ? 16 : 0));
  }
}

// Fused multiply-adds are spelled out: left to the compiler, they would depend on the host's -ffp-contract.
struct Avx2 : Portable<32, 16> {
  using Floats = Native<float, 8>;
  using Words = Native<std::uint32_t, 8>;
  using Portable::add_product, Portable::broadcast, Portable::load_first, Portable::stream,
      Portable::take_root, Portable::widen;

  SWITCHYARD_AVX2 static void add_product(Floats& sum, const Floats& a, const Floats& b) {
    __asm__("vfmadd231ps {%2, %1, %0|%0, %1, %2}" : "+x"(sum) : "x"(a), "x"(b));
  }
  SWITCHYARD_AVX2 static void broadcast(Floats& out, float x) { out = Floats{x, x, x, x, x, x, x, x}; }
  SWITCHYARD_AVX2 static void broadcast(Words& out, std::uint32_t word) { out = word | Words{}; }
  SWITCHYARD_AVX2 static void take_root(Floats& value) {
    Floats root;
    SWITCHYARD_APPLY("vsqrtps", root, value);
    value = root;
  }
  /// The mask stays in memory, since a tile has no register for it.
  SWITCHYARD_AVX2 static void keep_high_halves(Words& words) {
    static constexpr Words mask = Words{} + 0xFFFF'0000U;
    __asm__("vpand {%1, %0, %0|%0, %0, %1}" : "+x"(words) : "m"(mask));
  }
  SWITCHYARD_AVX2 static void stream(float* to, const Floats& value) {
    auto& place = *reinterpret_cast<Floats*>(to);
    __asm__("vmovntps {%1, %0|%0, %1}" : "=m"(place) : "x"(value));
  }
  SWITCHYARD_AVX2 static void load_first(Floats& out, const void* from, Index bytes) {
    if (!uses_masks) return Portable::load_first(out, from, bytes);
    const auto wanted = Native<std::int32_t, 8>{0, 4, 8, 12, 16, 20, 24, 28} < static_cast<int>(bytes);
    Floats loaded;
    __asm__ volatile("vmaskmovps {(%1), %2, %0|%0, %2, [%1]}"
                     : "=x"(loaded)
                     : "r"(from), "x"(wanted)
                     : "memory");
    out = loaded;
  }

  template <Narrow Stored>
  SWITCHYARD_AVX2 static void widen(Floats& out, const void* from, std::type_identity<Stored> /*type*/) {
    Native<std::uint64_t, 2> stored{};
    if constexpr (sizeof(Stored) == 1) {
      std::uint64_t bytes = 0;
      std::memcpy(&bytes, from, sizeof bytes);
      stored[0] = bytes;
    } else {
      std::memcpy(&stored, from, sizeof stored);
    }
    Words words;
    if constexpr (std::same_as<Stored, float16>) SWITCHYARD_APPLY("vcvtph2ps", words, stored);
    if constexpr (std::same_as<Stored, bfloat16>) SWITCHYARD_APPLY("vpmovzxwd", words, stored);
    if constexpr (std::same_as<Stored, std::int8_t>) SWITCHYARD_APPLY("vpmovsxbd", words, stored);
    finish_widening<Stored>(out, words);
  }
};

struct Avx512 : Portable<64, 32> {
  using Floats = Native<float, 16>;
  using Words = Native<std::uint32_t, 16>;
  using Portable::add_product, Portable::broadcast, Portable::store_low_bits, Portable::stream,
      Portable::take_root, Portable::widen;

  SWITCHYARD_AVX512 static void add_product(Floats& sum, const Floats& a, const Floats& b) {
    __asm__("vfmadd231ps {%2, %1, %0|%0, %1, %2}" : "+v"(sum) : "v"(a), "v"(b));
  }
  SWITCHYARD_AVX512 static void broadcast(Floats& out, float x) {
    out = Floats{x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x};
  }
  SWITCHYARD_AVX512 static void broadcast(Words& out, std::uint32_t word) { out = word | Words{}; }
  SWITCHYARD_AVX512 static void take_root(Floats& value) {
    Floats root;
    SWITCHYARD_APPLY("vsqrtps", root, value);
    value = root;
  }
  /// g++ compares lane by lane unless the function that has the comparison is itself for AVX-512.
  template <class Vector>
  SWITCHYARD_AVX512 static void if_greater(Vector& out, const Vector& a, const Vector& b, const Vector& yes,
                                           const Vector& no) {
    out = a > b ? yes : no;
  }
  /// With the mask in a register, g++ moves some of a tall tile's sums to the stack.
  SWITCHYARD_AVX512 static void keep_high_halves(Words& words) {
    static constexpr Words mask = Words{} + 0xFFFF'0000U;
    __asm__("vpandd {%1, %0, %0|%0, %0, %1}" : "+v"(words) : "m"(mask));
  }
  SWITCHYARD_AVX512 static void stream(float* to, const Floats& value) {
    auto& place = *reinterpret_cast<Floats*>(to);
    __asm__("vmovntps {%1, %0|%0, %1}" : "=m"(place) : "v"(value));
  }

  static std::uint64_t first_bits(Index count) { return (std::uint64_t{1} << std::max<Index>(count, 0)) - 1; }
  template <class Vector>
  SWITCHYARD_AVX512 static void load_first(Vector& out, const void* from, Index bytes) {
    if constexpr (uses_masks && sizeof out >= 32 && sizeof out <= 64) {
      Vector loaded;
      __asm__ volatile("vmovdqu8 {(%1), %0%{%2%}%{z%}|%0%{%2%}%{z%}, [%1]}"
                       : "=v"(loaded)
                       : "r"(from), "Yk"(first_bits(bytes))
                       : "memory");
      out = loaded;
    } else {
      Portable::load_first(out, from, bytes);
    }
  }
  template <class Vector>
  SWITCHYARD_AVX512 static void store_first(void* to, const Vector& value, Index bytes) {
    if constexpr (uses_masks && sizeof value >= 32 && sizeof value <= 64) {
      __asm__ volatile("vmovdqu8 {%1, (%0)%{%2%}|[%0]%{%2%}, %1}" ::"r"(to), "v"(value),
                       "Yk"(first_bits(bytes))
                       : "memory");
    } else {
      Portable::store_first(to, value, bytes);
    }
  }
  SWITCHYARD_AVX512 static void store_low_bits(std::int8_t* to, const Words& words) {
    Native<std::int8_t, 16> narrow;
    SWITCHYARD_APPLY("vpmovdb", narrow, words);
    std::memcpy(to, &narrow, sizeof narrow);
  }

  template <Narrow Stored>
  SWITCHYARD_AVX512 static void widen(Floats& out, const void* from, std::type_identity<Stored> /*type*/) {
    Native<std::uint64_t, 2 * sizeof(Stored)> stored;
    std::memcpy(&stored, from, sizeof stored);
    Words words;
    if constexpr (std::same_as<Stored, float16>) SWITCHYARD_APPLY("vcvtph2ps", words, stored);
    if constexpr (std::same_as<Stored, bfloat16>) SWITCHYARD_APPLY("vpmovzxwd", words, stored);
    if constexpr (std::same_as<Stored, std::int8_t>) SWITCHYARD_APPLY("vpmovsxbd", words, stored);
    finish_widening<Stored>(out, words);
  }
};

}  // namespace switchyard::kernels

#undef SWITCHYARD_APPLY
#endif
