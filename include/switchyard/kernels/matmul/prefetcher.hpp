// Fetches the weights that a product needs next, a few cache lines at a time, while it works on the present
// ones.
#pragma once

#include <cstdint>

#include <switchyard/core/basics/tensor_view.hpp>
#include <switchyard/kernels/simd/targets.hpp>

namespace switchyard::kernels::detail {

/// Walks through a block in `steps` calls of advance(). The default one fetches nothing.
class Prefetcher {
 public:
  Prefetcher() = default;

  /// One row after another.
  static Prefetcher along_rows(const TensorView& block, Index steps) {
    return {block, steps, lines_in_row(block), line, block.row_bytes()};
  }
  /// The first line of each row, then the second: a few long rows are then as many streams.
  static Prefetcher across_rows(const TensorView& block, Index steps) {
    return {block, steps, block.rows, block.row_bytes(), line};
  }

  /// For a block of the same shape, that far on.
  [[nodiscard]] Prefetcher moved_by(Index bytes) const {
    Prefetcher moved = *this;
    moved.address_ += static_cast<std::uintptr_t>(bytes);
    return moved;
  }

  SWITCHYARD_INLINE void advance() {
    std::uintptr_t at = address_;
    Index left = left_in_run_;
    for (Index i = lines_per_step_; i > 0; --i, at += line_stride_) {
      prefetch(at);
      if (--left > 0) continue;
      left = run_;
      at += run_gap_;
    }
    address_ = at;
    left_in_run_ = left;
  }

 private:
  static constexpr Index line = 64;

  static Index lines_in_row(const TensorView& block) {
    return ceil_div(block.cols * size_of(block.dtype), line);
  }

  /// The lines come in runs. Both strides are in bytes.
  Prefetcher(const TensorView& block, Index steps, Index run, Index line_stride, Index run_stride)
      : address_(reinterpret_cast<std::uintptr_t>(block.data)),
        line_stride_(static_cast<std::uintptr_t>(line_stride)),
        run_gap_(static_cast<std::uintptr_t>(run_stride - run * line_stride)),
        lines_per_step_(ceil_div(block.rows * lines_in_row(block), steps)),
        run_(run),
        left_in_run_(run) {}

  std::uintptr_t address_ = 0;  // not a pointer, since it may run past the block's end
  std::uintptr_t line_stride_ = 0;
  std::uintptr_t run_gap_ = 0;
  Index lines_per_step_ = 0;
  Index run_ = 0;
  Index left_in_run_ = 0;
};

}  // namespace switchyard::kernels::detail
