// The innermost loop of a product with packed weights, for every number type and instruction set.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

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
  Index lines;               ///< In each of the block's panels.
  float* sums;               ///< [rows, sums_stride]
  bool adds;                 ///< False in a strip's first block.
  /// The tiles of a block share the work of fetching the next block. This is not a pointer, since it runs
  /// past the last one.
  std::uintptr_t ahead;
  std::uintptr_t ahead_step;  ///< For each line that the tile reads.
};

/// sums [Rows, the tile's width] (+)= rows · weightsᵀ
template <class Arithmetic, int Rows>
void multiply_tile(InstructionSet isa, const PreparedRow<Arithmetic>* rows, PackedTile& tile) {
  vectorized(isa, [rows, &tile]<class Target>(Target) SWITCHYARD_INLINE {
    if constexpr (Arithmetic::template runs_on<Target>) {
      using V = Vec<Target, float>;
      using Vector = typename V::Words;
      constexpr bool is_integer = IntegerArithmetic<Arithmetic>;
      constexpr int vectors = packed_tile_vectors<Target>(Rows);
      constexpr int panels = std::max<int>(1, vectors * V::lanes / line_words);
      constexpr Index run_lines = [] {
        if constexpr (is_integer) return Arithmetic::run / word_bytes;
        return panel_lines;
      }();
      const Index lines = tile.lines;
      const std::byte* line = tile.weights;
      const auto* x = reinterpret_cast<const std::byte*>(rows->values);
      const std::uintptr_t ahead_step = tile.ahead_step;
      std::uintptr_t ahead = tile.ahead;

      for (Index run = 0; run * run_lines < lines; ++run) {
        const bool adds = tile.adds || run > 0;
        const auto stored = [corner = tile.sums](int i, int j)
                                SWITCHYARD_INLINE { return corner + i * sums_stride + j * V::lanes; };
        Vector sums[Rows][vectors];
        SWITCHYARD_UNROLL for (int i = 0; i < Rows; ++i) {
          SWITCHYARD_UNROLL for (int j = 0; j < vectors; ++j) {
            sums[i][j] = Vector{};
            if constexpr (is_integer) {
              Target::broadcast(sums[i][j], rows[i].runs[run].start);
            } else if (adds) {
              sums[i][j] = reinterpret_cast<Vector>(load<V>(stored(i, j)).v);
            }
          }
        }

        const std::byte* const end = line + std::min(run_lines, lines - run * run_lines) * line_bytes;
        _Pragma("GCC unroll 2") for (; line != end; line += line_bytes, ahead += ahead_step) {
          SWITCHYARD_UNROLL for (unsigned p = 0; p < panels;
                                 ++p)  // NOLINTNEXTLINE(performance-no-int-to-ptr)
              __builtin_prefetch(reinterpret_cast<const void*>(ahead + p * line_bytes), 0, 2);
          SWITCHYARD_UNROLL for (int part = 0; part < Arithmetic::parts; ++part, x += word_bytes) {
            Vector w[vectors];
            SWITCHYARD_UNROLL for (int j = 0; j < vectors; ++j) {
              const Index output = j * V::lanes;
              const std::byte* words =
                  line + output / line_words * lines * line_bytes + output % line_words * word_bytes;
              w[j] = reinterpret_cast<Vector>(V::template load<float>(words).v);
              Arithmetic::template part<Target>(w[j], part);
            }
            SWITCHYARD_UNROLL for (int i = 0; i < Rows; ++i) {
              std::uint32_t word = 0;
              std::memcpy(&word, x + i * Index{sizeof *rows}, sizeof word);
              Vector values;
              Target::broadcast(values, word);
              SWITCHYARD_UNROLL for (int j = 0; j < vectors; ++j)
                  Arithmetic::template add<Target>(sums[i][j], values, w[j]);
            }
          }
        }

        SWITCHYARD_UNROLL for (int i = 0; i < Rows; ++i) {
          SWITCHYARD_UNROLL for (int j = 0; j < vectors; ++j) {
            V total{reinterpret_cast<typename V::Reals>(sums[i][j])};
            if constexpr (is_integer) {
              const auto whole = reinterpret_cast<typename V::Integers>(sums[i][j]);
              total = adds ? load<V>(stored(i, j)) : V{};
              total.add_product({__builtin_convertvector(whole, typename V::Reals)},
                                V::all(rows[i].runs[run].scale));
            }
            total.store(stored(i, j));
          }
        }
      }
      tile.ahead = ahead;
    }
  });
}

}  // namespace switchyard::kernels
