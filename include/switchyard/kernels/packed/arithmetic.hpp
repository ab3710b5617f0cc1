// The ways to multiply a vector of packed words by a token's values. Each is all that the tile needs to know
// of a number type and of the instructions for it:
//
//   Stored, Value   the types of the weights, and of the tokens as they are prepared for it
//   parts           the multiply instructions that one word of weights takes
//   most_rows       the height of a tile that shares its weights with others
//   run             the values of a token that a tile sums in its registers
//   runs_on         the targets that have those instructions
//   part(w, p)      turns a word into the weights that instruction p reads
//   add(sum, x, w)  the instruction
//
// Integer values have one scale for each run, since T5's activations have huge outliers.
// part() then gives each weight plus `offset`.
#pragma once

#include <concepts>
#include <cstdint>

#include <switchyard/kernels/packed/layout.hpp>
#include <switchyard/kernels/simd/dot_products.hpp>
#include <switchyard/kernels/simd/vec.hpp>

namespace switchyard::kernels {

/// Float multiply-adds, on weights that are widened in registers.
template <class StoredType>
struct WidenedToFloat {
  using Stored = StoredType;
  using Value = float;
  static constexpr int parts = word_bytes / sizeof(Stored);
  static constexpr int most_rows = 6;
  static constexpr Index run = panel_lines * parts;
  template <class Target>
  static constexpr bool runs_on = true;

  template <class Target, int Lanes = Target::bytes / word_bytes>
  SWITCHYARD_INLINE static void part(Words<Lanes>& w, int p) {
    if constexpr (std::same_as<Stored, bfloat16>) {
      if (p == 0) w <<= 16;
      if (p == 1) Target::keep_high_halves(w);
    } else if constexpr (std::same_as<Stored, std::int8_t>) {
      const auto values = reinterpret_cast<Native<std::int32_t, Lanes>>((w >> 8 * p & 0xFFU) - 128U);
      w = reinterpret_cast<Words<Lanes>>(__builtin_convertvector(values, Native<float, Lanes>));
    }
  }
  template <class Target, class Sum, class Vector>
  SWITCHYARD_INLINE static void add(Sum& sum, const Vector& x, const Vector& w) {
    Target::add_product(sum, reinterpret_cast<Sum>(x), reinterpret_cast<Sum>(w));
  }
};

/// Two bfloat16 products to a float sum.
struct Bfloat16Pairs {
  using Stored = bfloat16;
  using Value = bfloat16;
  static constexpr int parts = 1;
  static constexpr int most_rows = 6;
  static constexpr Index run = panel_lines * 2;
  template <class Target>
  static constexpr bool runs_on = has_bfloat16_pairs<Target>;

  template <class Target, class Vector>
  SWITCHYARD_INLINE static void part(Vector& /*w*/, int /*p*/) {}
  template <class Target, class Sum, class Vector>
  SWITCHYARD_INLINE static void add(Sum& sum, const Vector& x, const Vector& w) {
    add_bfloat16_pairs(sum, x, w);
  }
};

/// int8 weights by 16-bit tokens: first bytes 0 and 2 of each word, and then bytes 1 and 3.
struct Int16Pairs {
  using Stored = std::int8_t;
  using Value = std::int16_t;
  static constexpr int parts = 2;
  static constexpr int most_rows = 5;  // the products need a register of their own
  static constexpr Index run = 512;    // 512 · 128 · 32767 is below 2³¹
  static constexpr int offset = 128;
  template <class Target>
  static constexpr bool runs_on = has_int16_pairs;

  template <class Target, class Vector>
  SWITCHYARD_INLINE static void part(Vector& w, int p) {
    using Halves = Native<std::uint16_t, Target::bytes / 2>;
    w = p == 0 ? w & 0x00FF'00FFU : reinterpret_cast<Vector>(reinterpret_cast<Halves>(w) >> 8);
  }
  template <class Target, class Sum, class Vector>
  SWITCHYARD_INLINE static void add(Sum& sum, const Vector& x, const Vector& w) {
    add_int16_pairs(sum, x, w);
  }
};

/// Four products of int8 weights and 8-bit tokens to a sum.
struct ByteQuads {
  using Stored = std::int8_t;
  using Value = std::int8_t;
  static constexpr int parts = 1;
  static constexpr int most_rows = 6;
  static constexpr Index run = 32;  // with 128, flan-t5-small loses 0.03 nats, and with 32 under 0.01
  static constexpr int offset = quads_are_unsigned ? 128 : 0;
  template <class Target>
  static constexpr bool runs_on = has_byte_quads<Target>;

  template <class Target, class Vector>
  SWITCHYARD_INLINE static void part(Vector& w, int /*p*/) {
    if constexpr (offset == 0) w ^= 0x8080'8080U;
  }
  template <class Target, class Sum, class Vector>
  SWITCHYARD_INLINE static void add(Sum& sum, const Vector& x, const Vector& w) {
    add_byte_quads(sum, x, w);
  }
};

/// Four products of int4 weights and 8-bit tokens to a sum.
struct NibbleQuads : ByteQuads {
  using Stored = Nibbles;
  static constexpr int parts = 2;
  static constexpr int most_rows = 5;  // the mask needs a register of its own
  static constexpr Index run = Nibbles::group;
  static constexpr int offset = Nibbles::offset;

  template <class Target, class Vector>
  SWITCHYARD_INLINE static void part(Vector& w, int p) {
    w = (p == 0 ? w : w >> 4) & 0x0F0F'0F0FU;
  }
};

/// The same on any processor, two products to each half of a sum. Over a run, neither half exceeds
/// 32 · 8 · 127, which fits 16 bits.
struct NibblePairs : NibbleQuads {
  template <class Target>
  static constexpr bool runs_on = true;

  template <class Target, class Sum, class Vector>
  SWITCHYARD_INLINE static void add(Sum& sum, const Vector& x, const Vector& w) {
    add_nibble_pairs(sum, x, w);
  }
};

template <class Arithmetic>
concept HasGroups = std::same_as<typename Arithmetic::Stored, Nibbles>;

template <class Arithmetic>
concept IntegerArithmetic = std::integral<typename Arithmetic::Value>;

/// A vector of sums, in the type that add() takes, so that no cast stands between two of its calls.
template <class Arithmetic, class Target>
using SumsOf = Native<std::conditional_t<IntegerArithmetic<Arithmetic>, std::int32_t, float>,
                      Target::bytes / word_bytes>;

/// Calls `body(Arithmetic{})` with the fastest for weights of type Stored.
template <class Stored>
void with_arithmetic([[maybe_unused]] DotProducts available, const auto& body) {
  if constexpr (std::same_as<Stored, Nibbles>) {
    available.int8 ? body(NibbleQuads{}) : body(NibblePairs{});
  } else if constexpr (std::same_as<Stored, std::int8_t>) {
    available.int8 ? body(ByteQuads{})
                   : body(std::conditional_t<has_int16_pairs, Int16Pairs, WidenedToFloat<Stored>>{});
  } else if constexpr (std::same_as<Stored, bfloat16>) {
    available.bfloat16 ? body(Bfloat16Pairs{}) : body(WidenedToFloat<Stored>{});
  } else {
    body(WidenedToFloat<Stored>{});
  }
}

}  // namespace switchyard::kernels
