// The order of a packed weight W [out, in]. It is the same on every processor.
//
// A *word* is 32 bits of one row of W: one float, two bfloat16 or four int8, the last stored as w + 128.
// A *line* is the same word of 16 rows, and fills a cache line. A *panel* is up to 256 lines of those rows,
// and stays in L1 while tokens stream past it. Four panels side by side are a *block*, and the blocks of 64
// rows are a *strip*. A product reads them from first to last, as one stream. Padding stands for zeros.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <switchyard/core/basics/packed_weight.hpp>

namespace switchyard::kernels {

inline constexpr Index word_bytes = 4;
inline constexpr Index line_words = 16;
inline constexpr Index line_bytes = line_words * word_bytes;
inline constexpr Index panel_lines = 256;
inline constexpr Index block_panels = PackedWeight::strip / line_words;

struct PackedLayout {
  Shape shape;
  DType dtype;

  [[nodiscard]] Index row_words() const { return ceil_div(shape.cols * size_of(dtype), word_bytes); }
  [[nodiscard]] Index strips() const { return ceil_div(shape.rows, PackedWeight::strip); }
  [[nodiscard]] Index strip_blocks() const { return ceil_div(row_words(), panel_lines); }
  [[nodiscard]] Index strip_bytes() const { return row_words() * block_panels * line_bytes; }
  [[nodiscard]] Index bytes() const { return checked_product(strips(), strip_bytes()); }
  /// Of a row. The last block may be short.
  [[nodiscard]] Range words_of(Index block) const {
    return run_from(block * panel_lines, panel_lines, row_words());
  }

  /// Where a row's first word in `block` lies. The next ones follow a line apart.
  [[nodiscard]] Index offset_of(Index row, Index block) const {
    const Range words = words_of(block);
    const Index panel = row % PackedWeight::strip / line_words;
    return row / PackedWeight::strip * strip_bytes() +
           (words.begin * block_panels + panel * words.size()) * line_bytes + row % line_words * word_bytes;
  }

  /// What turns a word of plain values into a stored one, and back, by exclusive or.
  [[nodiscard]] std::uint32_t flipped_bits() const { return dtype == DType::int8 ? 0x8080'8080U : 0; }
};

/// Writes one strip of `from`, which has the layout's shape and type.
inline void pack_strip(const PackedLayout& layout, const TensorView& from, Index strip, std::byte* to) {
  const Index row_bytes = from.cols * size_of(from.dtype);
  const std::uint32_t flipped = layout.flipped_bits();
  for (Index block = 0; block < layout.strip_blocks(); ++block) {
    const Range words = layout.words_of(block);
    for (Index row = strip * PackedWeight::strip; row < (strip + 1) * PackedWeight::strip; ++row) {
      std::uint32_t plain[panel_lines] = {};
      if (row < from.rows) {
        const Range bytes = run_from(words.begin * word_bytes, sizeof plain, row_bytes);
        std::memcpy(plain, from.row(row) + bytes.begin, static_cast<std::size_t>(bytes.size()));
      }
      std::byte* first = to + layout.offset_of(row, block);
      for (Index i = 0; i < words.size(); ++i) {
        const std::uint32_t word = plain[i] ^ flipped;
        std::memcpy(first + i * line_bytes, &word, sizeof word);
      }
    }
  }
}

/// values = W[row, across], without an int8 row's scale.
template <class Stored>
void unpack_row(const PackedLayout& layout, const std::byte* packed, Index row, Range across, float* values) {
  constexpr Index per_word = word_bytes / Index{sizeof(Stored)};
  for (Index j = across.begin; j < across.end; ++j) {
    const Index place = j / per_word;
    std::uint32_t word = 0;
    std::memcpy(&word, packed + layout.offset_of(row, place / panel_lines) + place % panel_lines * line_bytes,
                sizeof word);
    word ^= layout.flipped_bits();
    Stored plain[per_word];
    std::memcpy(static_cast<void*>(plain), &word, sizeof word);
    values[j - across.begin] = static_cast<float>(plain[j % per_word]);
  }
}

}  // namespace switchyard::kernels
