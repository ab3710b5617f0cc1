// Rounds weights to 4 bits, with no calibration. Each lane of a vector works on a row of its own.
#pragma once

#include <cstddef>
#include <cstring>

#include <switchyard/kernels/packed/layout.hpp>
#include <switchyard/kernels/simd/vec.hpp>

namespace switchyard::kernels {
namespace detail {

/// x + 8, rounded, from 0 to 15.
template <class V>
SWITCHYARD_INLINE inline void nearest_nibbles(typename V::Integers& nibbles, const V& x) {
  nibbles = __builtin_convertvector(min(max(x + (Nibbles::offset + 0.5F), V{}), V::all(15)).v,
                                    typename V::Integers);
}

/// The scale s that brings s·q close to a group x, whose values lie a line apart. The extreme value is tried
/// at a few places near −8. For each, the best s is Σxq / Σq², which takes (Σxq)² / Σq² off the squared
/// error.
template <class V>
SWITCHYARD_INLINE inline V group_scale(const float* x) {
  V highest = V::all(0x1p-100F);  // keeps the scale's inverse finite
  V lowest{};
  for (Index k = 0; k < Nibbles::group; ++k) {
    highest = max(highest, load<V>(x + k * line_words));
    lowest = min(lowest, load<V>(x + k * line_words));
  }
  const V extreme = if_greater(highest, V{} - lowest, highest, lowest);
  const V inverse = V::all(1) / extreme;
  V best_gain{};
  V best = V::all(-0.125F);
  for (const float place : {-8.0F, -7.3F, -8.7F}) {
    V matched{};
    V squares{};
    for (Index k = 0; k < Nibbles::group; ++k) {
      const V relative = load<V>(x + k * line_words) * inverse;
      typename V::Integers nibbles;
      nearest_nibbles(nibbles, relative * place);
      const V q{__builtin_convertvector(nibbles - Nibbles::offset, typename V::Reals)};
      matched.add_product(relative, q);
      squares.add_product(q, q);
    }
    const V scale = matched / max(squares, V::all(1));
    best = if_greater(scale * matched, best_gain, scale, best);
    best_gain = max(scale * matched, best_gain);
  }
  return best * extreme;
}

}  // namespace detail

/// Writes the nine lines of a pair of groups. `columns` is [64, 16], with a row of W in each of its columns.
inline void pack_nibbles(InstructionSet isa, const float* columns, std::byte* lines) {
  vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, float>;
    constexpr Index per_word = values_in_word<Nibbles>;
    for (Index group = 0; group < 2; ++group) {
      for (Index lane = 0; lane < line_words; lane += V::lanes) {
        const float* x = columns + group * Nibbles::group * line_words + lane;
        bfloat16* scales = reinterpret_cast<bfloat16*>(lines) + group * line_words + lane;
        detail::group_scale<V>(x).store(scales);
        const V steps = V::all(1) / load<V>(scales);
        for (Index first = 0; first < Nibbles::group; first += per_word) {
          typename V::Words words{};
          SWITCHYARD_UNROLL for (int k = 0; k < per_word; ++k) {
            typename V::Integers nibbles;
            detail::nearest_nibbles(nibbles, load<V>(x + (first + k) * line_words) * steps);
            words |= reinterpret_cast<V::Words>(nibbles) << (k % 4 * 8 + k / 4 * 4);
          }
          const Index line = 1 + (group * Nibbles::group + first) / per_word;
          std::memcpy(lines + line * line_bytes + lane * word_bytes, &words, sizeof words);
        }
      }
    }
  });
}

}  // namespace switchyard::kernels
