// The order of a packed weight W [out, in]. It is the same on every processor, and in files.
//
// A *word* is 32 bits of one row of W: one float, two bfloat16, or four int8, stored as w + 128.
// A *line* is the same word of 16 rows, and fills a cache line. A *panel* is up to 256 lines of those rows,
// and stays in L1 while tokens stream past it. Four panels side by side are a *block*, and the blocks of 64
// rows are a *strip*. A product reads them from first to last, as one stream. Padding stands for zeros.
// In int8, a float scale for each row follows the last strip.
//
// In int4, a word has eight values, stored as w + 8: the first four in the low halves of its bytes, and the
// rest in the high halves. Each *group* of 32 values has a bfloat16 scale. A *pair* of groups takes nine
// lines: one with the 16 scales of the first group and then those of the second, and four for each group.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <switchyard/core/basics/weight_kernel.hpp>

namespace switchyard::kernels {

inline constexpr Index word_bytes = 4;
inline constexpr Index line_words = 16;
inline constexpr Index line_bytes = line_words * word_bytes;
inline constexpr Index panel_lines = 256;
inline constexpr Index block_panels = WeightKernel::strip / line_words;

/// Stands for int4 where a stored type is needed.
struct Nibbles {
  static constexpr int offset = 8;
  static constexpr Index group = 32;
  static constexpr Index pair = 2 * group;
  static constexpr Index pair_lines = 9;
  static constexpr Index panel_pairs = 16;
};

template <class Stored>
inline constexpr Index values_in_word = word_bytes / Index{sizeof(Stored)};
template <>
inline constexpr Index values_in_word<Nibbles> = 8;

/// Of one row.
template <class Stored>
inline constexpr Index values_in_block = panel_lines * values_in_word<Stored>;
template <>
inline constexpr Index values_in_block<Nibbles> = Nibbles::panel_pairs * Nibbles::pair;

constexpr bool can_be_packed(DType dtype) { return dtype != DType::float16 && dtype != DType::float64; }

/// Calls `body(Stored{})` for a type that can be packed.
decltype(auto) with_packed_type(DType dtype, const auto& body) {
  if (dtype == DType::int4) return body(Nibbles{});
  if (dtype == DType::int8) return body(std::int8_t{});
  return dtype == DType::bfloat16 ? body(bfloat16{}) : body(float{});
}

class PackedLayout {
 public:
  PackedLayout(Shape shape, DType dtype)
      : shape_(shape),
        dtype_(dtype),
        row_words_(dtype == DType::int4 ? ceil_div(shape.cols, Nibbles::pair) * Nibbles::pair_lines
                                        : ceil_div(shape.cols * size_of(dtype), word_bytes)),
        block_words_(dtype == DType::int4 ? Nibbles::panel_pairs * Nibbles::pair_lines : panel_lines) {}

  [[nodiscard]] Shape shape() const { return shape_; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] Index strips() const { return ceil_div(shape_.rows, WeightKernel::strip); }
  [[nodiscard]] Index strip_blocks() const { return ceil_div(row_words_, block_words_); }
  /// Of a row. The last block may be short.
  [[nodiscard]] Range words_of(Index block) const {
    return run_from(block * block_words_, block_words_, row_words_);
  }

  /// A whole number of lines.
  [[nodiscard]] Index bytes() const {
    return checked_product(strips() * WeightKernel::strip * word_bytes,
                           row_words_ + (dtype_ == DType::int8 ? 1 : 0));
  }

  /// Where a row's first word in `block` lies. The next ones follow a line apart.
  [[nodiscard]] Index offset_of(Index row, Index block) const {
    const Range words = words_of(block);
    const Index panel = row % WeightKernel::strip / line_words;
    return row / WeightKernel::strip * strip_bytes() +
           (words.begin * block_panels + panel * words.size()) * line_bytes + row % line_words * word_bytes;
  }

  /// Where an int8 row's scale lies.
  [[nodiscard]] Index scale_offset(Index row) const { return strips() * strip_bytes() + row * word_bytes; }

 private:
  [[nodiscard]] Index strip_bytes() const { return row_words_ * block_panels * line_bytes; }

  Shape shape_;
  DType dtype_;
  Index row_words_;
  Index block_words_;
};

namespace detail {

template <class T>
T read_as(const std::byte* from) {
  T value;
  std::memcpy(static_cast<void*>(&value), from, sizeof value);
  return value;
}

/// Value j of a row's block, whose first word lies at `first`, without an int8 row's scale. `lane` is the
/// row's place in a line.
template <class Stored>
float packed_value(const std::byte* first, Index lane, Index j) {
  if constexpr (std::same_as<Stored, Nibbles>) {
    const std::byte* pair = first + j / Nibbles::pair * Nibbles::pair_lines * line_bytes;
    const Index k = j % Nibbles::pair;
    const Index scale = (k / Nibbles::group * line_words + lane) * Index{sizeof(bfloat16)};
    const int both = read_as<std::uint8_t>(pair + (1 + k / 8) * line_bytes + k % 4);
    return static_cast<float>((k % 8 < 4 ? both & 15 : both >> 4) - Nibbles::offset) *
           static_cast<float>(read_as<bfloat16>(pair - lane * word_bytes + scale));
  } else {
    const std::byte* place =
        first + j / values_in_word<Stored> * line_bytes + j % values_in_word<Stored> * Index{sizeof(Stored)};
    if constexpr (std::same_as<Stored, std::int8_t>)
      return static_cast<float>(read_as<std::uint8_t>(place) - 128);
    return static_cast<float>(read_as<Stored>(place));
  }
}

}  // namespace detail

/// values = W[row, across]
template <class Stored>
void unpack_row(const PackedLayout& layout, const std::byte* packed, Index row, Range across, float* values) {
  constexpr Index size = values_in_block<Stored>;
  const float scale =
      layout.dtype() == DType::int8 ? detail::read_as<float>(packed + layout.scale_offset(row)) : 1;
  for (Index block = across.begin / size; block * size < across.end; ++block) {
    const std::byte* first = packed + layout.offset_of(row, block);
    const Index end = std::min(size, across.end - block * size);
    for (Index j = std::max<Index>(0, across.begin - block * size); j < end; ++j)
      *values++ = scale * detail::packed_value<Stored>(first, row % line_words, j);
  }
}

}  // namespace switchyard::kernels
