// A weight's blocks in the packed order. An int8 weight that lies in rows is put in that order one block at a
// time, as it is needed, and so gives the same result as its packed copy.
#pragma once

#include <cstddef>
#include <cstdint>

#include <switchyard/core/tensor.hpp>
#include <switchyard/kernels/packed/rows_to_lines.hpp>

namespace switchyard::kernels::detail {

class Blocks {
 public:
  static constexpr Index most_words = panel_lines * block_panels * line_words;

  /// `space` has room for `most_words`, if the weight is not packed.
  Blocks(InstructionSet isa, const Tensor& weight, float* space)
      : isa_(isa),
        layout_(weight.shape(), weight.dtype()),
        packed_(weight.packed() != nullptr ? weight.packed()->bytes().data() : nullptr),
        plain_(packed_ == nullptr ? weight.view() : TensorView{}),
        space_(reinterpret_cast<std::byte*>(space)) {}

  struct Block {
    const std::byte* data;
    Index lines;  ///< In each panel.
    /// As many bytes to fetch meanwhile. It is no pointer, since it runs past the end.
    std::uintptr_t later;
    bool is_copy = false;
  };

  [[nodiscard]] Index in_strip() const { return layout_.strip_blocks(); }

  /// A block of the strip that starts at row `first`. It lasts until the next call.
  [[nodiscard]] Block get(Index first, Index block, bool fetches) const {
    const Range words = layout_.words_of(block);
    const auto past = [](const std::byte* place, Index bytes) {
      return reinterpret_cast<std::uintptr_t>(place) + static_cast<std::uintptr_t>(bytes);
    };
    const Index panel_bytes = words.size() * line_bytes;
    if (packed_ != nullptr) {
      const std::byte* data = packed_ + layout_.offset_of(first, block);
      // A strip's last block may be shorter. With one distance for all, the fetching leaves no gaps.
      return {data, words.size(), past(data, block_panels * layout_.words_of(0).size() * line_bytes)};
    }
    const Index next_strip = WeightKernel::strip * (plain_.stride + words.begin * word_bytes);
    const Range columns = run_from(words.begin * word_bytes, words.size() * word_bytes, plain_.cols);
    for (Index panel = 0; panel < block_panels && first + panel * line_words < plain_.rows; ++panel) {
      rows_to_lines(isa_,
                    plain_.block(run_from(first + panel * line_words, line_words, plain_.rows), columns),
                    space_ + panel * panel_bytes,
                    fetches ? past(plain_.row(first), next_strip + panel * panel_bytes / 2) : 0);
    }
    return {space_, words.size(), past(plain_.row(first), next_strip), true};
  }

  /// Of the rows from `first` on, or null if the type has none.
  [[nodiscard]] const std::byte* scales_from(Index first) const {
    if (layout_.dtype() != DType::int8) return nullptr;
    return packed_ != nullptr ? packed_ + layout_.scale_offset(first)
                              : plain_.row_scales + first * word_bytes;
  }

 private:
  InstructionSet isa_;
  PackedLayout layout_;
  const std::byte* packed_;
  TensorView plain_;
  std::byte* space_;
};

}  // namespace switchyard::kernels::detail
