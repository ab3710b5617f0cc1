// A packed weight, and its product with tokens.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>

#include <switchyard/core/tensor.hpp>
#include <switchyard/kernels/packed/tile.hpp>

namespace switchyard::kernels {

template <class Stored>
class PackedMatrix final : public PackedWeight {
 public:
  /// `keeper` holds on to `data`.
  PackedMatrix(const PackedLayout& layout, const std::byte* data, std::shared_ptr<const void> keeper)
      : layout_(layout), data_(data), keeper_(std::move(keeper)) {}

  [[nodiscard]] Index workspace(Index rows) const override {
    // No arithmetic prepares more than a float for each value, and a line.
    return rows * (sums_stride + layout_.strip_blocks() * (values_in_block<Stored> + line_words));
  }

  void prepare(InstructionSet isa, DotProducts dot_products, const TensorView& x,
               float* workspace) const override {
    with_arithmetic<Stored>(dot_products, [&]<class Arithmetic>(Arithmetic) {
      constexpr Index size = PreparedRow<Arithmetic>::size;
      for (Index block = 0; block < layout_.strip_blocks(); ++block) {
        prepare_rows(isa, x.block({0, x.rows}, run_from(block * size, size, x.cols)),
                     prepared_in<Arithmetic>(workspace, x.rows) + block * x.rows);
      }
    });
  }

  void multiply(InstructionSet isa, DotProducts dot_products, Index rows, Range outputs, float* workspace,
                Receiver receive) const override {
    with_arithmetic<Stored>(dot_products, [&]<class Arithmetic>(Arithmetic) {
      for (Index first = outputs.begin; first < outputs.end; first += summed_outputs) {
        const Range summed = run_from(first, summed_outputs, outputs.end);
        const std::byte* scales =
            layout_.dtype() == DType::int8 ? data_ + layout_.scale_offset(first) : nullptr;
        for (Index j = 0; j < summed.size() && scales != nullptr; j += line_words)
          prefetch(reinterpret_cast<std::uintptr_t>(scales + j * word_bytes));
        for (Index j = 0; j < summed.size(); j += strip) {
          multiply_strip(isa, prepared_in<Arithmetic>(workspace, rows),
                         run_from(first + j, strip, summed.end), {workspace + j, rows, strip, sums_stride});
        }
        receive(summed, {workspace, rows, summed.size(), sums_stride}, scales);
      }
    });
  }

  void read(Index row, Range across, float* values) const override {
    unpack_row<Stored>(layout_, data_, row, across, values);
  }

  [[nodiscard]] std::span<const std::byte> bytes() const override { return {data_, data_ + layout_.bytes()}; }

 private:
  /// [blocks, rows], behind the sums.
  template <class Arithmetic>
  static PreparedRow<Arithmetic>* prepared_in(float* workspace, Index rows) {
    static_assert(sizeof(PreparedRow<Arithmetic>) <= (values_in_block<Stored> + line_words) * sizeof(float));
    return reinterpret_cast<PreparedRow<Arithmetic>*>(workspace + rows * sums_stride);
  }

  template <class Arithmetic>
  void multiply_strip(InstructionSet isa, const PreparedRow<Arithmetic>* prepared, Range outputs,
                      MatrixView<float> sums) const {
    // Rows are dealt out evenly: a last tile of one or two rows would wait on its own sums.
    const Index tiles = ceil_div(sums.rows, Arithmetic::most_rows);
    const Index height = sums.rows / tiles;
    const Index taller = sums.rows % tiles;
    const Index width = vectorized(isa, [height]<class Target>(Target) SWITCHYARD_INLINE {
      return Index{packed_tile_vectors<Target>(height)} * Vec<Target, float>::lanes;
    });
    const auto ahead_step = static_cast<std::uintptr_t>(ceil_div(width * word_bytes, tiles));
    for (Index block = 0; block < layout_.strip_blocks(); ++block, prepared += sums.rows) {
      const Index lines = layout_.words_of(block).size();
      const Index bytes = lines * block_panels * line_bytes;
      const auto next = [&, first = data_ + layout_.offset_of(outputs.begin, block)](Index half, Index j) {
        return reinterpret_cast<std::uintptr_t>(first) +
               static_cast<std::uintptr_t>(bytes + (half * strip + j) * bytes / (2 * strip));
      };
      for (Index j = 0; j < outputs.size(); j += width) {
        PackedTile tile{data_ + layout_.offset_of(outputs.begin + j, block),
                        j % line_words,
                        lines,
                        sums.data + j,
                        block > 0,
                        {next(0, j), next(1, j)},
                        ahead_step};
        for (Index t = 0, row = 0; t < tiles; ++t) {
          const Index rows = height + (t < taller ? 1 : 0);
          with_count<Arithmetic::most_rows>(
              rows, [&](auto count) { multiply_tile<Arithmetic, count>(isa, prepared + row, tile); });
          row += rows;
          tile.sums += rows * sums_stride;
        }
      }
    }
  }

  PackedLayout layout_;
  const std::byte* data_;
  std::shared_ptr<const void> keeper_;
};

/// A tensor over packed bytes of any alignment. `keeper` holds on to them, and to `origin`. As a template,
/// this costs a program that packs nothing no time to compile.
template <class Keeper>
Tensor packed_tensor(const PackedLayout& layout, const std::byte* data, const std::shared_ptr<Keeper>& keeper,
                     const Origin* origin = nullptr) {
  return with_packed_type(layout.dtype(), [&]<class Stored>(Stored) {
    return Tensor::packed(std::make_shared<PackedMatrix<Stored>>(layout, data, keeper), layout.dtype(),
                          layout.shape(), origin);
  });
}

SWITCHYARD_COMPILED(packed_tensor<const switchyard::detail::Memory>);
SWITCHYARD_COMPILED(packed_tensor<const Origin>);

}  // namespace switchyard::kernels
