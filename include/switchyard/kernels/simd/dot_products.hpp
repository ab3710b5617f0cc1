// Instructions that take each 32-bit lane as two or four narrow values, and add their products to one sum.
// None saturates on our operands. Most are written in assembly, so that they need no compiler flag and no
// target of their own, and so that the sums stay in registers.
#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include <switchyard/kernels/simd/vec.hpp>

namespace switchyard::kernels {

template <int Lanes>
using Words = Native<std::uint32_t, Lanes>;
template <int Lanes>
using Integers = Native<std::int32_t, Lanes>;

/// Adds two products of a signed byte of x and a byte of w, which is below 16, to each 16-bit half of a sum.
SWITCHYARD_INLINE inline void add_nibble_pairs(Integers<4>& sum, const Words<4>& x, const Words<4>& w) {
  using Halves = Native<std::uint16_t, 8>;
  using Signed = Native<std::int16_t, 8>;
  const auto weights = reinterpret_cast<Halves>(w);
  const auto even = reinterpret_cast<Halves>(reinterpret_cast<Signed>(reinterpret_cast<Halves>(x) << 8) >> 8);
  const auto odd = reinterpret_cast<Halves>(reinterpret_cast<Signed>(x) >> 8);
  sum = reinterpret_cast<Integers<4>>(reinterpret_cast<Halves>(sum) + even * (weights & 15) +
                                      odd * (weights >> 8));
}
/// Each sum becomes that of its two signed halves.
SWITCHYARD_INLINE inline void join_halves(Integers<4>& sum) {
  sum = (reinterpret_cast<Integers<4>>(reinterpret_cast<Words<4>>(sum) << 16) >> 16) + (sum >> 16);
}

#ifdef __x86_64__

/// add_byte_quads() reads a weight's byte as it is stored: unsigned, and 128 too large.
inline constexpr bool quads_are_unsigned = true;

template <class Target>
inline constexpr bool has_byte_quads = Target::bytes >= 32;
template <class Target>
inline constexpr bool has_bfloat16_pairs = Target::bytes == 64;
inline constexpr bool has_int16_pairs = true;

inline void add_int16_pairs(Integers<4>& sum, const Words<4>& x, const Words<4>& w) {
  Integers<4> held = sum + reinterpret_cast<Integers<4>>(
                               _mm_madd_epi16(reinterpret_cast<__m128i>(x), reinterpret_cast<__m128i>(w)));
  __asm__("" : "+x"(held));
  sum = held;
}
SWITCHYARD_AVX2 inline void add_int16_pairs(Integers<8>& sum, const Words<8>& x, const Words<8>& w) {
  Words<8> products;
  __asm__("vpmaddwd {%3, %2, %1|%1, %2, %3}\n\tvpaddd {%1, %0, %0|%0, %0, %1}"
          : "+x"(sum), "=x"(products)
          : "x"(x), "x"(w));
}
SWITCHYARD_AVX512 inline void add_int16_pairs(Integers<16>& sum, const Words<16>& x, const Words<16>& w) {
  Words<16> products;
  __asm__("vpmaddwd {%3, %2, %1|%1, %2, %3}\n\tvpaddd {%1, %0, %0|%0, %0, %1}"
          : "+v"(sum), "=v"(products)
          : "v"(x), "v"(w));
}

SWITCHYARD_AVX2 inline void add_nibble_pairs(Integers<8>& sum, const Words<8>& x, const Words<8>& w) {
  Words<8> products;
  __asm__("vpmaddubsw {%2, %3, %1|%1, %3, %2}\n\tvpaddw {%1, %0, %0|%0, %0, %1}"
          : "+x"(sum), "=x"(products)
          : "x"(x), "x"(w));
}
SWITCHYARD_AVX512 inline void add_nibble_pairs(Integers<16>& sum, const Words<16>& x, const Words<16>& w) {
  Words<16> products;
  __asm__("vpmaddubsw {%2, %3, %1|%1, %3, %2}\n\tvpaddw {%1, %0, %0|%0, %0, %1}"
          : "+v"(sum), "=v"(products)
          : "v"(x), "v"(w));
}
SWITCHYARD_AVX2 inline void join_halves(Integers<8>& sum) {
  __asm__("vpmaddwd {%1, %0, %0|%0, %0, %1}" : "+x"(sum) : "xm"(Words<8>{} + 0x0001'0001U));
}
SWITCHYARD_AVX512 inline void join_halves(Integers<16>& sum) {
  __asm__("vpmaddwd {%1, %0, %0|%0, %0, %1}" : "+v"(sum) : "vm"(Words<16>{} + 0x0001'0001U));
}

SWITCHYARD_AVX2 inline void add_byte_quads(Integers<8>& sum, const Words<8>& x, const Words<8>& w) {
  __asm__("%{vex%} vpdpbusd {%1, %2, %0|%0, %2, %1}" : "+x"(sum) : "x"(x), "x"(w));
}
SWITCHYARD_AVX512 inline void add_byte_quads(Integers<16>& sum, const Words<16>& x, const Words<16>& w) {
  __asm__("vpdpbusd {%1, %2, %0|%0, %2, %1}" : "+v"(sum) : "v"(x), "v"(w));
}

SWITCHYARD_AVX512 inline void add_bfloat16_pairs(Native<float, 16>& sum, const Words<16>& x,
                                                 const Words<16>& w) {
  __asm__("vdpbf16ps {%1, %2, %0|%0, %2, %1}" : "+v"(sum) : "v"(x), "v"(w));
}

/// Both vectors as bfloat16, one after the other. Subnormals become zeros, as add_bfloat16_pairs() takes
/// them.
SWITCHYARD_AVX512 inline void round_to_pairs(Words<16>& pairs, const Vec<Avx512, float>& first,
                                             const Vec<Avx512, float>& second) {
  Words<16> held;
  __asm__("vcvtne2ps2bf16 {%1, %2, %0|%0, %2, %1}" : "=v"(held) : "v"(first.v), "v"(second.v));
  pairs = held;
}

#else

template <class V>
SWITCHYARD_INLINE inline void round_to_pairs(Words<4>& pairs, const V& first, const V& second) {
  bfloat16 both[8];
  first.store(both);
  second.store(both + 4);
  std::memcpy(&pairs, both, sizeof pairs);
}

inline constexpr bool quads_are_unsigned = false;
inline constexpr bool has_int16_pairs = false;

#ifdef __aarch64__
template <class Target>
inline constexpr bool has_byte_quads = true;

/// An assembler takes these by name only if the whole program is for Armv8.2, so they go by their encodings.
/// The symbols turn a register's name into its number.
template <std::uint32_t Encoding, class Sum>
SWITCHYARD_INLINE inline void add_by_encoding(Sum& sum, const Words<4>& x, const Words<4>& w) {
  __asm__(
      ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
      ".set .Lswitchyard_v\\n, \\n\n"
      ".endr\n"
      ".inst %c3 | .Lswitchyard_%0 | (.Lswitchyard_%1 << 5) | (.Lswitchyard_%2 << 16)"
      : "+w"(sum)
      : "w"(x), "w"(w), "i"(Encoding));
}

SWITCHYARD_INLINE inline void add_byte_quads(Integers<4>& sum, const Words<4>& x, const Words<4>& w) {
  add_by_encoding<0x4E80'9400>(sum, x, w);  // sdot sum.4s, x.16b, w.16b
}
SWITCHYARD_INLINE inline void add_bfloat16_pairs(Native<float, 4>& sum, const Words<4>& x,
                                                 const Words<4>& w) {
  add_by_encoding<0x6E40'FC00>(sum, x, w);  // bfdot sum.4s, x.8h, w.8h
}
#else
template <class Target>
inline constexpr bool has_byte_quads = false;
#endif

template <class Target>
inline constexpr bool has_bfloat16_pairs = has_byte_quads<Target>;

#endif

/// Up to two values for each lane, of float or bfloat16, as words of bfloat16. Zeros follow them.
template <class V, class Stored>
SWITCHYARD_INLINE inline V load_pairs(const std::byte* from, Index count) {
  if constexpr (std::same_as<Stored, bfloat16>) {
    return V::load_bytes(from, count * Index{sizeof(Stored)});
  } else {
    typename V::Words pairs;
    round_to_pairs(pairs, V::template load<float>(from, count),
                   count > V::lanes ? V::template load<float>(from + sizeof(V), count - V::lanes) : V{});
    return {reinterpret_cast<V::Reals>(pairs)};
  }
}

}  // namespace switchyard::kernels
