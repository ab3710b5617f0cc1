// The innermost loop of a product with packed weights, for every number type and instruction set.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#include <switchyard/kernels/packed/prepared_rows.hpp>

namespace switchyard::kernels {

/// The sums of four strips wait together, so that whoever receives them gets rows worth a call.
inline constexpr Index summed_outputs = 4 * PackedWeight::strip;
inline constexpr Index sums_stride = summed_outputs + line_words;  // a power of two would share cache sets

/// Sums fill three quarters of the registers. One or two rows get a wider tile, or they would wait on their
/// own sums.
template <class Target>
constexpr int packed_tile_vectors(Index rows) {
  constexpr int in_strip = PackedWeight::strip * word_bytes / Target::bytes;
  return std::min(in_strip, rows == 1 ? 8 : rows == 2 ? 4 : Target::registers / 8);
}

/// One tile's part of a block of weights.
struct PackedTile {
  const std::byte* weights;  ///< Its first word.
  Index lane;                ///< That word's place in its line.
  Index lines;               ///< In each of the block's panels.
  float* sums;               ///< [rows, sums_stride]
  bool adds;                 ///< False in a strip's first block.
  /// The tiles of a block share the work of fetching the next block, as two streams in turn, which memory
  /// serves faster than one. These are not pointers, since they run past the last block.
  std::pair<std::uintptr_t, std::uintptr_t> ahead;
  std::uintptr_t ahead_step;  ///< For each line that the tile reads.
};

/// From the tile's first output to another, where a line has a T for each.
template <class T>
constexpr Index offset_in_tile(Index output, Index panel_bytes) {
  return output / line_words * panel_bytes + output % line_words * Index{sizeof(T)};
}

/// One instruction for each sum. The shorter side of the tile waits in registers while the longer passes.
template <class Arithmetic, class Target, class Sums, int Rows, int Vectors>
SWITCHYARD_INLINE inline void add_line(Sums (&sums)[Rows][Vectors], const std::byte* x, const std::byte* line,
                                       Index panel_bytes, int part) {
  using V = Vec<Target, float>;
  using Vector = typename V::Words;
  const auto load_token = [&](Vector& values, int i) SWITCHYARD_INLINE {
    std::uint32_t word = 0;
    std::memcpy(&word, x + i * Index{sizeof(PreparedRow<Arithmetic>)}, sizeof word);
    Target::broadcast(values, word);
  };
  const auto load_weights = [&](Vector& words, int j) SWITCHYARD_INLINE {
    words = reinterpret_cast<Vector>(
        V::template load<float>(line + offset_in_tile<float>(j * V::lanes, panel_bytes)).v);
    Arithmetic::template part<Target>(words, part);
  };
  constexpr bool holds_tokens = Rows < Vectors;
  constexpr int shorter = std::min(Rows, Vectors);
  constexpr int longer = std::max(Rows, Vectors);
  Vector held[shorter];
  SWITCHYARD_UNROLL for (int h = 0; h < shorter; ++h) holds_tokens ? load_token(held[h], h)
                                                                   : load_weights(held[h], h);
  SWITCHYARD_UNROLL for (int p = 0; p < longer; ++p) {
    Vector passing;
    holds_tokens ? load_weights(passing, p) : load_token(passing, p);
    SWITCHYARD_UNROLL for (int h = 0; h < shorter; ++h) {
      if constexpr (holds_tokens) {
        Arithmetic::template add<Target>(sums[h][p], held[h], passing);
      } else {
        Arithmetic::template add<Target>(sums[p][h], passing, held[h]);
      }
    }
  }
}

/// sums [Rows, the tile's width] (+)= rows · weightsᵀ
template <class Arithmetic, int Rows>
void multiply_tile(InstructionSet isa, const PreparedRow<Arithmetic>* rows, PackedTile& tile) {
  vectorized(isa, [rows, &tile]<class Target>(Target) SWITCHYARD_INLINE {
    if constexpr (Arithmetic::template runs_on<Target>) {
      using V = Vec<Target, float>;
      using Vector = typename V::Words;
      using Sums = SumsOf<Arithmetic, Target>;
      constexpr bool is_integer = IntegerArithmetic<Arithmetic>;
      constexpr int vectors = packed_tile_vectors<Target>(Rows);
      constexpr int panels = std::max<int>(1, vectors * V::lanes / line_words);
      constexpr Index run_lines = Arithmetic::run / PreparedRow<Arithmetic>::per_word;
      const Index lines = tile.lines;
      const Index panel_bytes = lines * line_bytes;
      const std::byte* line = tile.weights;
      const auto* x = reinterpret_cast<const std::byte*>(rows->values);
      const std::uintptr_t ahead_step = tile.ahead_step;
      std::uintptr_t ahead = tile.ahead.first;
      std::uintptr_t other_ahead = tile.ahead.second;
      // For a single row, each panel is a stream that is fetched a few lines ahead, and on into the next
      // block.
      constexpr Index lead = 6 * line_bytes;
      const auto turn = reinterpret_cast<std::uintptr_t>(line + panel_bytes) - lead;
      const auto fetch_ahead = [&]() SWITCHYARD_INLINE {
        if constexpr (Rows > 1) {
          SWITCHYARD_UNROLL for (Index i = 0; i < panels; ++i)
              prefetch(ahead + static_cast<std::uintptr_t>(i * line_bytes));
          ahead = std::exchange(other_ahead, ahead + ahead_step);
        } else {
          const auto here = reinterpret_cast<std::uintptr_t>(line);
          const Index first = lead + (here >= turn ? (block_panels - 1) * panel_bytes : 0);
          SWITCHYARD_UNROLL for (Index i = 0; i < panels; ++i)
              prefetch<1>(here + static_cast<std::uintptr_t>(first + i * panel_bytes));
        }
      };
      const Index weight_lines = HasGroups<Arithmetic> ? lines - lines / Nibbles::pair_lines : lines;
      const std::byte* group_scales = line;

      for (Index run = 0; run * run_lines < weight_lines; ++run) {
        if constexpr (HasGroups<Arithmetic>) {
          group_scales += line_bytes / 2;
          if (run % 2 == 0) {
            group_scales = std::exchange(line, line + line_bytes) - tile.lane * Index{sizeof(bfloat16)};
            fetch_ahead();
          }
        }
        const bool adds = tile.adds || run > 0;
        const auto stored = [corner = tile.sums](int i, int j)
                                SWITCHYARD_INLINE { return corner + i * sums_stride + j * V::lanes; };
        Sums sums[Rows][vectors];
        SWITCHYARD_UNROLL for (int i = 0; i < Rows; ++i) {
          SWITCHYARD_UNROLL for (int j = 0; j < vectors; ++j) {
            if constexpr (is_integer) {
              Vector start;
              Target::broadcast(start, rows[i].runs[run].start);
              sums[i][j] = reinterpret_cast<Sums>(start);
            } else {
              sums[i][j] = (adds ? load<V>(stored(i, j)) : V{}).v;
            }
          }
        }

        const Index count = HasGroups<Arithmetic> ? run_lines : std::min(run_lines, lines - run * run_lines);
        if (count < 1) __builtin_unreachable();  // or g++ 12 keeps the first sums in registers too
        _Pragma("GCC unroll 2") for (Index k = 0; k < count; ++k, line += line_bytes) {
          fetch_ahead();
          SWITCHYARD_UNROLL for (int part = 0; part < Arithmetic::parts; ++part, x += word_bytes) {
            // Each part loads its words anew, since no register is free to hold them.
            const std::byte* words = line;
            if (part > 0) __asm__("" : "+r"(words));
            add_line<Arithmetic, Target>(sums, x, words, panel_bytes, part);
          }
        }

        SWITCHYARD_UNROLL for (int j = 0; j < vectors; ++j) {
          V group_scale{};
          if constexpr (HasGroups<Arithmetic>)
            group_scale = V::template load<bfloat16>(group_scales +
                                                     offset_in_tile<bfloat16>(j * V::lanes, panel_bytes));
          SWITCHYARD_UNROLL for (int i = 0; i < Rows; ++i) {
            if constexpr (std::same_as<Arithmetic, NibblePairs>) join_halves(sums[i][j]);
            V total{__builtin_convertvector(sums[i][j], typename V::Reals)};
            if constexpr (is_integer) {
              const V whole = HasGroups<Arithmetic> ? total * group_scale : total;
              total = adds ? load<V>(stored(i, j)) : V{};
              total.add_product(whole, V::all(rows[i].runs[run].scale));
            }
            total.store(stored(i, j));
          }
        }
      }
      tile.ahead = {ahead, other_ahead};
    }
  });
}

}  // namespace switchyard::kernels
