// The product of tokens with a weight in the packed order: block by block, and in each, tile by tile.
#pragma once

#include <algorithm>
#include <cstdint>

#include <switchyard/core/basics/compiled.hpp>
#include <switchyard/core/tensor.hpp>
#include <switchyard/kernels/packed/blocks.hpp>
#include <switchyard/kernels/packed/tile.hpp>

namespace switchyard::kernels {
namespace detail {

/// Where the product with a block starts and ends, as in PackedTile. Both are [rows, up to a strip].
struct BlockSums {
  MatrixView<float> sums;
  bool adds;
  MatrixView<float> result = sums;
  const std::byte* scales = nullptr;
};

/// How a product's rows and outputs are cut into tiles.
struct Tiling {
  Index tiles;  ///< Down the rows.
  Index width;
  bool has_one_panel = false;
  bool has_many_streams = false;  ///< Whether memory serves those faster than one.

  /// A small weight may well be in the cache, where a tile of one panel would only wait on its own sums.
  template <class Arithmetic>
  static Tiling of(InstructionSet isa, Index rows, const Tensor& weight) {
    const bool is_one_panel = weight.size() >= 1 << 18 && rows <= most_panel_rows<Arithmetic>;
    return vectorized(isa, [rows, is_one_panel]<class Target>(Target) SWITCHYARD_INLINE {
      const bool has_many_streams = Target::bytes < 64 || prefers_many_streams();
      if (Target::bytes == 64 && is_one_panel) return Tiling{1, line_words, true, has_many_streams};
      // Where memory sets the pace, tall tiles are a twentieth faster.
      const bool waits_on_memory = rows > most_panel_rows<Arithmetic> && rows <= 32;
      const bool is_flat = can_lie_flat<Arithmetic, Target> && !waits_on_memory;
      const Index tiles = ceil_div(rows, is_flat ? flat_rows : Arithmetic::most_rows);
      return Tiling{tiles, full_tile_vectors<Arithmetic, Target>(rows / tiles) * Vec<Target, float>::lanes,
                    false, has_many_streams};
    });
  }
};

template <class Arithmetic>
void multiply_block(InstructionSet isa, const Tiling& tiling, const PreparedRow<Arithmetic>* rows,
                    const Blocks::Block& block, const BlockSums& to) {
  const auto& [sums, adds, result, scales] = to;
  const auto [tiles, width, has_one_panel, has_many_streams] = tiling;
  constexpr Index strip = WeightKernel::strip;
  // Rows are dealt out evenly: a last tile of one or two rows would wait on its own sums.
  const Index height = sums.rows / tiles;
  const Index taller = sums.rows % tiles;
  const auto ahead_step = static_cast<std::uintptr_t>(ceil_div(width * word_bytes, tiles));
  const Index panel_bytes = block.lines * line_bytes;
  for (Index j = 0; j < sums.cols; j += width) {
    const auto share = static_cast<std::uintptr_t>(j * block_panels * panel_bytes / strip);
    const std::uintptr_t later = block.later + (has_many_streams ? share / 2 : share);
    const auto apart =
        has_many_streams ? static_cast<std::uintptr_t>(block_panels * panel_bytes / 2) : ahead_step;
    PackedTile tile{
        .weights = block.data + offset_in_tile<float>(j, panel_bytes),
        .lane = j % line_words,
        .lines = block.lines,
        .sums = sums.data + j,
        .adds = adds,
        .result = result.data + j,
        .result_stride = result.stride,
        .scales = scales == nullptr ? nullptr : scales + j * word_bytes,
        .ahead = {later, later + apart},
        .ahead_step = has_many_streams ? ahead_step : 2 * ahead_step,
        .displacement = block.is_copy ? block.later - reinterpret_cast<std::uintptr_t>(block.data) : 0,
        .stream = has_many_streams ? StreamAhead::across_pages() : StreamAhead{}};
    // A tall tile that spans a strip would waste much on a weight's last few outputs.
    const bool is_half = width == strip && sums.cols <= strip / 2 && height >= 5;
    for (Index t = 0, row = 0; t < tiles; ++t) {
      const Index count = height + (t < taller ? 1 : 0);
      if (has_one_panel) {
        with_count<most_panel_rows<Arithmetic>>(
            count, [&](auto all) { multiply_tile<Arithmetic, all, TileWidth::panel>(isa, rows, tile); });
      } else {
        with_count<Arithmetic::most_rows>(count, [&]<int Rows>(std::integral_constant<int, Rows>) {
          constexpr TileWidth half = Rows >= 5 && Arithmetic::run > 32 ? TileWidth::half : TileWidth::full;
          (is_half ? multiply_tile<Arithmetic, Rows, half> : multiply_tile<Arithmetic, Rows>)(isa, rows + row,
                                                                                              tile);
        });
      }
      row += count;
      tile.sums += count * sums_stride;
      tile.result += count * result.stride;
    }
  }
}

/// A workspace has the prepared rows [blocks, rows], the sums [rows, sums_stride], and then a spare block.
template <class Stored>
class PanelKernel final : public WeightKernel {
 public:
  [[nodiscard]] Index workspace(const Tensor& weight, Index rows) const override {
    return before_spare(weight.cols(), rows) + (weight.packed() == nullptr ? Blocks::most_words : 0);
  }

  [[nodiscard]] Shape form_of_token(Index width, DotProducts dot_products) const override {
    Shape form{ceil_div(width, depth), 0};
    with_arithmetic<Stored>(dot_products, [&]<class Arithmetic>(Arithmetic) {
      form.cols = sizeof(PreparedRow<Arithmetic>) / sizeof(float);
    });
    return form;
  }

  void prepare(InstructionSet isa, DotProducts dot_products, const TensorView& x,
               float* workspace) const override {
    with_arithmetic<Stored>(dot_products, [&]<class Arithmetic>(Arithmetic) {
      auto* rows = prepared_in<Arithmetic>(workspace);
      for (Index first = 0; first < x.cols; first += depth, rows += x.rows) {
        const TensorView part = x.block({0, x.rows}, run_from(first, depth, x.cols));
        x.dtype == DType::bfloat16 ? prepare_rows(isa, part.as<bfloat16>(), rows)
                                   : prepare_rows(isa, part.as<float>(), rows);
      }
    });
  }

  void multiply(InstructionSet isa, DotProducts dot_products, const Tensor& weight, Index rows, Range outputs,
                float* workspace, MatrixView<float> place, Receiver receive) const override {
    const Blocks blocks(isa, weight, workspace + before_spare(weight.cols(), rows));
    Tiling tiling{};
    with_arithmetic<Stored>(dot_products, [&]<class Arithmetic>(Arithmetic) {
      tiling = Tiling::of<Arithmetic>(isa, rows, weight);
    });
    for (Index first = outputs.begin; first < outputs.end; first += summed_outputs) {
      const Range summed = run_from(first, summed_outputs, outputs.end);
      const MatrixView<float> sums{workspace + before_sums(weight.cols(), rows), rows, summed.size(),
                                   sums_stride};
      const std::byte* scales = blocks.scales_from(first);
      for (Index j = 0; j < sums.cols && scales != nullptr; j += line_words)
        prefetch(reinterpret_cast<std::uintptr_t>(scales + j * word_bytes));
      const bool is_placed = place.rows > 0 && sums.cols % strip == 0;
      for (Index j = 0; j < sums.cols; j += strip) {
        for (Index number = 0; number < blocks.in_strip(); ++number) {
          BlockSums to{sums.block({0, rows}, run_from(j, strip, sums.cols)), number > 0};
          if (is_placed && number + 1 == blocks.in_strip()) {
            to.result = place.block({0, rows}, {first + j, first + j + strip});
            to.scales = blocks.scales_from(first + j);
          }
          // With few rows, copying takes as long as multiplying, and so does half of the fetching.
          const Blocks::Block block = blocks.get(first + j, number, rows <= 4);
          with_arithmetic<Stored>(dot_products, [&]<class Arithmetic>(Arithmetic) {
            multiply_block(isa, tiling, prepared_in<Arithmetic>(workspace) + number * rows, block, to);
          });
        }
      }
      receive(summed, is_placed ? MatrixView<float>{} : sums, scales);
    }
  }

 private:
  static constexpr Index depth = values_in_block<Stored>;
  static constexpr Index prepared_floats = depth + line_words;  // a float for each value, and a line

  static Index before_sums(Index cols, Index rows) { return rows * ceil_div(cols, depth) * prepared_floats; }
  static Index before_spare(Index cols, Index rows) { return before_sums(cols, rows) + rows * sums_stride; }

  template <class Arithmetic>
  static PreparedRow<Arithmetic>* prepared_in(float* workspace) {
    static_assert(sizeof(PreparedRow<Arithmetic>) <= prepared_floats * sizeof(float));
    return reinterpret_cast<PreparedRow<Arithmetic>*>(workspace);
  }
};

}  // namespace detail

template <class Stored>
const WeightKernel& panel_kernel() {
  static constexpr detail::PanelKernel<Stored> kernel{};
  return kernel;
}

/// `values` with a scale for each row, and with the kernel that multiplies them as integers.
template <class Stored = std::int8_t>
TensorView scaled_bytes(TensorView values, const std::byte* row_scales) {
  values.row_scales = row_scales;
  values.kernel = &panel_kernel<Stored>();
  return values;
}

SWITCHYARD_COMPILED(panel_kernel<std::int8_t>);

}  // namespace switchyard::kernels
