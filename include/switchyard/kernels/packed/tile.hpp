// The innermost loop of a product with packed weights, for every number type and instruction set.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#include <switchyard/kernels/packed/prepared_rows.hpp>
#include <switchyard/kernels/packed/tile_place.hpp>

namespace switchyard::kernels {

/// The sums of four strips wait together, so that whoever receives them gets rows worth a call.
inline constexpr Index summed_outputs = 4 * WeightKernel::strip;
inline constexpr Index sums_stride = summed_outputs + line_words;  // a power of two would share cache sets

/// After each run of integers, its sums are scaled and added to float totals. Where runs are short, storing
/// 512-bit totals would take as long as the products, so the totals get half of the tile's registers.
template <class Arithmetic, class Target>
inline constexpr bool holds_totals = Arithmetic::run <= 32 && Target::bytes == 64;

/// How many outputs a tile has. The last two exist for 512-bit vectors only.
enum class TileWidth : std::uint8_t {
  full,
  half,
  /// One vector, for all rows at once. It reads each weight just once and in order, and on Zen 5 one such
  /// stream comes from memory a quarter faster than four.
  panel
};

template <class Arithmetic>
inline constexpr int most_panel_rows = Arithmetic::parts == 1 ? 12 : Arithmetic::most_rows;

/// Where the totals leave room for only twelve sums, three rows by four vectors take fewer loads than six by
/// two. Nibbles stay tall, since each tile unpacks them anew.
inline constexpr int flat_rows = 3;
template <class Arithmetic, class Target>
inline constexpr bool can_lie_flat = holds_totals<Arithmetic, Target> && Arithmetic::parts == 1;

/// In a full tile, sums fill three quarters of the registers. One or two rows get a wider tile, or they would
/// wait on their own sums.
template <class Arithmetic, class Target>
constexpr int full_tile_vectors(Index rows) {
  constexpr int in_strip = WeightKernel::strip * word_bytes / Target::bytes;
  constexpr int usual = Target::registers / (holds_totals<Arithmetic, Target> ? 16 : 8);
  constexpr int most_wide_rows = can_lie_flat<Arithmetic, Target> ? flat_rows : 2;
  return std::min(in_strip, rows == 1 ? 8 : rows <= most_wide_rows ? 4 : usual);
}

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
  using Vector = V::Words;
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

/// result [Rows, the tile's width] = sums + rows · weightsᵀ.
template <class Arithmetic, int Rows, TileWidth Width = TileWidth::full>
void multiply_tile(InstructionSet isa, const PreparedRow<Arithmetic>* rows, PackedTile& tile) {
  vectorized(isa, [rows, &tile]<class Target>(Target) SWITCHYARD_INLINE {
    if constexpr (Arithmetic::template runs_on<Target> && (Width == TileWidth::full || Target::bytes == 64)) {
      using V = Vec<Target, float>;
      using Sums = SumsOf<Arithmetic, Target>;
      constexpr bool is_integer = IntegerArithmetic<Arithmetic>;
      constexpr bool holds = holds_totals<Arithmetic, Target>;
      constexpr int vectors = Width == TileWidth::panel ? 1
                                                        : full_tile_vectors<Arithmetic, Target>(Rows) /
                                                              (Width == TileWidth::half ? 2 : 1);
      constexpr Index run_lines = Arithmetic::run / PreparedRow<Arithmetic>::per_word;
      const Index lines = HasGroups<Arithmetic> ? tile.lines - tile.lines / Nibbles::pair_lines : tile.lines;
      constexpr bool is_alone = Rows == 1 || Width == TileWidth::panel;
      // The tiles that take one block share the fetching of the next. With 512-bit vectors, up to twelve rows
      // of a large weight go to a tile of one panel. So more rows make at least four flat tiles, or two tall.
      constexpr int sharers = Target::bytes < 64                                      ? 1
                              : can_lie_flat<Arithmetic, Target> && Rows <= flat_rows ? 4
                                                                                      : 2;
      LineCursor<Target, is_alone, std::max<int>(1, vectors * V::lanes / line_words), sharers> at(tile);
      const auto* x = reinterpret_cast<const std::byte*>(rows->values);
      const std::byte* group_scales = at.line;

      const auto for_each_sum = [](const auto& body) SWITCHYARD_INLINE {
        SWITCHYARD_UNROLL for (int j = 0; j < vectors; ++j) {
          SWITCHYARD_UNROLL for (int i = 0; i < Rows; ++i) body(i, j);
        }
      };
      const auto stored = [corner = tile.sums](int i, int j)
                              SWITCHYARD_INLINE { return corner + i * sums_stride + j * V::lanes; };
      const auto earlier = [&](int i, int j, bool adds)
                               SWITCHYARD_INLINE { return adds ? load<V>(stored(i, j)) : V{}; };

      // A large result is not in the cache, and stores that miss it would hold up the next tile's loads.
      if (tile.result != tile.sums) {
        for_each_sum([&](int i, int j) SWITCHYARD_INLINE {
          if (j * V::lanes % line_words == 0)
            prefetch(reinterpret_cast<std::uintptr_t>(tile.result + i * tile.result_stride + j * V::lanes));
        });
      }

      const auto add_lines = [&](Sums(&sums)[Rows][vectors], auto count) SWITCHYARD_INLINE {
        const auto add_next = [&]() SWITCHYARD_INLINE {
          SWITCHYARD_UNROLL for (int part = 0; part < Arithmetic::parts; ++part, x += word_bytes) {
            // Each part loads its words anew, since no register is free to hold them.
            const std::byte* words = at.line;
            if (part > 0) __asm__("" : "+r"(words));
            add_line<Arithmetic, Target>(sums, x, words, at.panel_bytes, part);
          }
          at.advance();
        };
        if constexpr (!std::integral<decltype(count)>) {
          SWITCHYARD_UNROLL for (Index k = 0; k < run_lines; ++k) add_next();
        } else {
          // Unrolled by hand: with a pragma, g++ keeps each sum twice and runs out of registers. A line of
          // several parts is long enough with 512-bit vectors. No tile is without lines.
          const std::byte* const end = at.line + Index{count} * line_bytes;
          do {
            add_next();
            if constexpr (Arithmetic::parts == 1 || Target::bytes < 64) {
              if (at.line == end) break;
              add_next();
            }
          } while (at.line != end);
        }
      };

      const auto finish = [&](const auto& total) SWITCHYARD_INLINE {
        for_each_sum([&, result = tile.result, stride = tile.result_stride, scales = tile.scales](
                         int i, int j) SWITCHYARD_INLINE {
          V sum = total(i, j);
          if (std::same_as<typename Arithmetic::Stored, std::int8_t> && scales != nullptr) {
            sum = V{};  // as in scale_columns(), which never gives −0
            sum.add_product(total(i, j), V::template load<float>(scales + j * Target::bytes));
          }
          sum.store(result + i * stride + j * V::lanes);
        });
      };

      if constexpr (!is_integer) {
        Sums sums[Rows][vectors];
        for_each_sum([&](int i, int j) SWITCHYARD_INLINE { sums[i][j] = earlier(i, j, tile.adds).v; });
        add_lines(sums, lines);
        finish([&](int i, int j) SWITCHYARD_INLINE { return V{sums[i][j]}; });
      } else {
        V totals[Rows][vectors];
        if constexpr (holds)
          for_each_sum([&](int i, int j) SWITCHYARD_INLINE { totals[i][j] = earlier(i, j, tile.adds); });
        const auto add_run = [&](Index run, auto count) SWITCHYARD_INLINE {
          if constexpr (HasGroups<Arithmetic>) {
            group_scales += line_bytes / 2;
            if (run % 2 == 0) {
              group_scales = at.line - tile.lane * Index{sizeof(bfloat16)};
              at.advance();
            }
          }
          Sums sums[Rows][vectors];
          for_each_sum([&](int i, int j) SWITCHYARD_INLINE {
            typename V::Words start;
            Target::broadcast(start, rows[i].starts[run]);
            sums[i][j] = reinterpret_cast<Sums>(start);
          });
          add_lines(sums, count);
          V group_scale{};
          [[maybe_unused]] const bool adds = tile.adds || run > 0;
          for_each_sum([&](int i, int j) SWITCHYARD_INLINE {
            if constexpr (std::same_as<Arithmetic, NibblePairs>) join_halves(sums[i][j]);
            V sum{__builtin_convertvector(sums[i][j], typename V::Reals)};
            if constexpr (HasGroups<Arithmetic>) {
              if (i == 0)
                group_scale = V::template load<bfloat16>(
                    group_scales + offset_in_tile<bfloat16>(j * V::lanes, at.panel_bytes));
              sum = sum * group_scale;
            }
            if constexpr (!holds) totals[i][j] = earlier(i, j, adds);
            totals[i][j].add_product(sum, V::all(rows[i].scales[run]));
            if constexpr (!holds) totals[i][j].store(stored(i, j));
          });
        };
        // Short runs are whole, but for an int8 row's last. With a constant length, they need no loop.
        Index run = 0;
        if constexpr (holds || HasGroups<Arithmetic>) {
          for (; run < lines / run_lines; ++run) add_run(run, std::integral_constant<Index, run_lines>{});
        }
        if constexpr (!HasGroups<Arithmetic>) {
          for (; run * run_lines < lines; ++run) add_run(run, std::min(run_lines, lines - run * run_lines));
        }
        finish([&](int i, int j) SWITCHYARD_INLINE { return holds ? totals[i][j] : earlier(i, j, true); });
      }
      tile.ahead = at.ahead;
    }
  });
}

}  // namespace switchyard::kernels
