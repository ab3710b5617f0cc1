// Where a tile of a packed product reads and writes, and how it fetches its weights ahead.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include <switchyard/kernels/packed/layout.hpp>
#include <switchyard/kernels/simd/targets.hpp>

namespace switchyard::kernels {

/// How a tile of one panel, which reads its weights in order, fetches them ahead.
struct StreamAhead {
  static constexpr std::uintptr_t page = 4096;
  static constexpr std::uintptr_t window = 8 * page;

  std::uintptr_t lead = 160 * line_bytes;
  std::uintptr_t hop = line_bytes;  ///< From one line that is fetched to the next, within their window.

  /// The eight pages of a window take turns, and so memory sees eight streams. Each hop also goes an eighth
  /// of a line on. No page is complete until its window ends, so the lead is nearly a window.
  static constexpr StreamAhead across_pages() { return {window - page / 2, page + line_bytes / 8}; }

  /// While `here` goes through a window line by line, this names each line of a window once.
  [[nodiscard]] SWITCHYARD_INLINE constexpr std::uintptr_t wanted_at(std::uintptr_t here) const {
    const std::uintptr_t later = here + lead;
    return later / window * window + later / line_bytes * hop % window;
  }
};

/// One tile's part of a block of weights.
struct PackedTile {
  const std::byte* weights;  ///< Its first word.
  Index lane;                ///< That word's place in its line.
  Index lines;               ///< In each of the block's panels.
  float* sums;               ///< [rows, sums_stride] Those of the earlier blocks.
  bool adds;                 ///< False in a strip's first block.
  float* result;             ///< Gets the new sums, and may be `sums`.
  Index result_stride;
  const std::byte* scales;  ///< Unless it is null, `result` gets each sum times its output's float from here.
  /// The tiles of a block share the work of fetching the next block, from two places in turn. These are not
  /// pointers, since they run past the last block.
  std::pair<std::uintptr_t, std::uintptr_t> ahead;
  std::uintptr_t ahead_step;  ///< For each line that the tile reads.
  /// A tile that is alone in its block fetches its own next lines instead, or those that are this far off.
  std::uintptr_t displacement;
  StreamAhead stream;
};

/// Where a tile is in its weights, which it fetches ahead of. At least `Sharers` tiles take each block of a
/// large weight, and so each fetches only its part of the next.
template <class Target, bool IsAlone, int Panels, int Sharers>
struct LineCursor {
  SWITCHYARD_INLINE explicit LineCursor(const PackedTile& tile)
      : line(tile.weights),
        panel_bytes(tile.lines * line_bytes),
        ahead(tile.ahead),
        ahead_step(tile.ahead_step),
        displacement(tile.displacement),
        stream(tile.stream),
        turn(reinterpret_cast<std::uintptr_t>(line + panel_bytes) - lead) {}

  /// For a lone tile, each panel is a stream that is fetched a few lines ahead, and on into the next tile's.
  SWITCHYARD_INLINE void advance() {
    if constexpr (!IsAlone) {
      SWITCHYARD_UNROLL for (Index i = 0; i < Panels / Sharers; ++i)
          prefetch(ahead.first + static_cast<std::uintptr_t>(i * line_bytes));
      ahead.first = std::exchange(ahead.second, ahead.first + ahead_step);
    } else if constexpr (Target::bytes == 64 && Panels == 1) {
      prefetch<1>(stream.wanted_at(reinterpret_cast<std::uintptr_t>(line) + displacement));
    } else {
      const auto here = reinterpret_cast<std::uintptr_t>(line);
      const Index first = lead + (here >= turn ? (streams - 1) * panel_bytes : 0);
      SWITCHYARD_UNROLL for (Index i = 0; i < Panels; ++i)
          prefetch<1>(here + displacement + static_cast<std::uintptr_t>(first + i * panel_bytes));
    }
    line += line_bytes;
  }

  /// Processors with wider vectors also keep more lines in flight.
  static constexpr Index lead = Target::bytes == 64 ? StreamAhead{}.lead : 6 * line_bytes;
  static constexpr Index streams = Target::bytes == 64 ? Panels : block_panels;
  const std::byte* line;
  Index panel_bytes;
  std::pair<std::uintptr_t, std::uintptr_t> ahead;
  std::uintptr_t ahead_step;
  std::uintptr_t displacement;
  StreamAhead stream;
  std::uintptr_t turn;
};

}  // namespace switchyard::kernels
