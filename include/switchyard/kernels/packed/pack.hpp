// Converts a weight and puts it in the packed order, 16 rows at a time, while those are in the cache.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <switchyard/kernels/convert.hpp>
#include <switchyard/kernels/packed/nibbles.hpp>
#include <switchyard/kernels/packed/rows_to_lines.hpp>

namespace switchyard::kernels {
namespace detail {

/// Packs on one thread.
class Packer {
 public:
  static Index space_for(Index cols) { return (line_words + 1) * stride_for(cols); }

  Packer(const Tensor& from, const PackedLayout& layout, std::byte* to, InstructionSet isa, float* space)
      : layout_(layout),
        to_(to),
        isa_(isa),
        plain_{space, line_words, stride_for(from.cols())},
        converter_(from, isa, plain_.row(line_words)) {}

  /// Packs the 16 rows from `first` on.
  template <class Stored>
  void pack_panels(Index first) const {
    for (Index i = 0; i < line_words; ++i) convert_row<Stored>(first + i, plain_.row(i));
    for (Index block = 0; block < layout_.strip_blocks(); ++block) {
      const Range words = layout_.words_of(block);
      std::byte* panel = to_ + layout_.offset_of(first, block);
      if constexpr (std::same_as<Stored, Nibbles>) {
        for (Index line = 0; line < words.size(); line += Nibbles::pair_lines) {
          const Index column = (words.begin + line) / Nibbles::pair_lines * Nibbles::pair;
          alignas(line_bytes) float columns[Nibbles::pair * line_words];
          rows_to_lines(isa_, plain_rows(DType::float32, {column, column + Nibbles::pair}),
                        reinterpret_cast<std::byte*>(columns));
          pack_nibbles(isa_, columns, panel + line * line_bytes);
        }
      } else {
        rows_to_lines(isa_, plain_rows(layout_.dtype(), words), panel);
      }
    }
  }

 private:
  /// One line more than a power of two keeps the rows in different sets of the cache.
  static Index stride_for(Index cols) { return round_up(cols, Nibbles::pair) + line_words; }

  /// Zeros follow the row, and stand for one that is past the last.
  template <class Stored>
  void convert_row(Index row, float* words) const {
    using Plain = std::conditional_t<std::same_as<Stored, Nibbles>, float, Stored>;
    auto* values = reinterpret_cast<Plain*>(words);
    const auto [rows, cols] = layout_.shape();
    const Index written = row < rows ? cols : 0;
    std::memset(static_cast<void*>(values + written), 0,
                static_cast<std::size_t>(round_up(cols, Nibbles::pair) - written) * sizeof(Plain));
    if constexpr (std::same_as<Stored, Nibbles>) {
      if (row < rows) converter_.read_finite(row, values);
    } else {
      const float scale = row < rows ? converter_.write(row, values) : 0;
      if (layout_.dtype() == DType::int8) std::memcpy(to_ + layout_.scale_offset(row), &scale, sizeof scale);
    }
  }

  [[nodiscard]] TensorView plain_rows(DType dtype, Range words) const {
    const Index per_word = word_bytes / size_of(dtype);
    return {reinterpret_cast<const std::byte*>(&plain_(0, words.begin)), dtype, line_words,
            words.size() * per_word, plain_.stride * per_word};
  }

  const PackedLayout& layout_;
  std::byte* to_;
  InstructionSet isa_;
  MatrixView<float> plain_;  // 16 rows of words, in the type to be stored, or as floats for int4
  switchyard::detail::RowConverter converter_;
};

}  // namespace detail

/// `to` starts on a cache line, and has room for `layout`, which has the shape of `from`.
inline void pack(const Tensor& from, const PackedLayout& layout, std::byte* to, Context& context) {
  from.require_unchanged();
  Scratch scratch = context.scratch();
  const auto space = scratch.matrix<float>(context.threads(), detail::Packer::space_for(from.cols()));
  context.parallel_for(layout.strips(), [&](Index strip, Index worker) {
    const detail::Packer packer(from, layout, to, context.isa(), space.row(worker));
    for (Index panel = 0; panel < block_panels; ++panel) {
      with_packed_type(layout.dtype(), [&]<class Stored>(Stored) {
        packer.pack_panels<Stored>(strip * WeightKernel::strip + panel * line_words);
      });
    }
  });
  from.require_unchanged();
}

}  // namespace switchyard::kernels
