// What the matrix products share.
#pragma once

#include <cstdint>

#include <switchyard/core/tensor.hpp>

namespace switchyard::kernels {

enum class Write : std::uint8_t {
  replace,
  add,
  stream,  ///< As replace, and past the cache where that is possible: for a result that is too large to stay
           ///< there.
};

/// A matrix as a product sees it: as stored, or transposed.
struct Operand {
  TensorView stored;
  bool is_transposed = false;

  [[nodiscard]] Index rows() const { return is_transposed ? stored.cols : stored.rows; }
  [[nodiscard]] Index cols() const { return is_transposed ? stored.rows : stored.cols; }
  [[nodiscard]] Operand block(Range down, Range across) const {
    return {is_transposed ? stored.block(across, down) : stored.block(down, across), is_transposed};
  }
};

template <class T>
Operand as_is(MatrixView<T> matrix) {
  return {TensorView::of(matrix), false};
}

template <class T>
Operand transposed(MatrixView<T> matrix) {
  return {TensorView::of(matrix), true};
}

/// Values of Real, starting on a cache line, that one product may use as it likes.
inline constexpr Index product_workspace = 128 * 1024;

}  // namespace switchyard::kernels
