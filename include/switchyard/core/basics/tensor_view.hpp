// A row-major matrix whose element type is known at run time, in someone else's memory.
#pragma once

#include <cstddef>
#include <cstring>
#include <type_traits>

#include <switchyard/core/basics/scalar.hpp>
#include <switchyard/core/matrix.hpp>

namespace switchyard {

class WeightKernel;

/// What kernels read. Nothing needs to be aligned, since a mapped file promises no alignment.
struct TensorView {
  const std::byte* data = nullptr;
  DType dtype = DType::float32;
  Index rows = 0;
  Index cols = 0;
  Index stride = cols;                    ///< Elements from one row to the next.
  const std::byte* row_scales = nullptr;  ///< int8 only: one float32 a row; value = scale · stored.
  const WeightKernel* kernel = nullptr;   ///< If set, it multiplies these values in their own type.

  template <class T>
  static TensorView of(MatrixView<T> view) {
    return {reinterpret_cast<const std::byte*>(view.data), dtype_of<T>(), view.rows, view.cols, view.stride};
  }

  /// The values, which the caller knows to be aligned and of type T.
  template <class T>
  [[nodiscard]] MatrixView<const T> as() const {
    return {reinterpret_cast<const T*>(data), rows, cols, stride};
  }

  [[nodiscard]] Shape shape() const { return {rows, cols}; }
  [[nodiscard]] Index row_bytes() const { return stride * size_of(dtype); }
  [[nodiscard]] const std::byte* row(Index i) const { return data + i * row_bytes(); }
  [[nodiscard]] float scale(Index i) const {
    float value = 1;
    if (row_scales != nullptr) std::memcpy(&value, row_scales + i * Index{sizeof value}, sizeof value);
    return value;
  }
  [[nodiscard, gnu::noinline]] TensorView block(Range down, Range across) const {
    if (down.size() == 0) return {data, dtype, 0, across.size(), stride};
    const std::byte* scales =
        row_scales == nullptr ? nullptr : row_scales + down.begin * Index{sizeof(float)};
    return {row(down.begin) + across.begin * size_of(dtype),
            dtype,
            down.size(),
            across.size(),
            stride,
            scales,
            kernel};
  }
  [[nodiscard]] TensorView slice(Range down) const { return block(down, {0, cols}); }

  /// Calls `body(j, value)` along part of row `i`, with each value as a float, or as a double in float64.
  void for_each_in_row(Index i, Range across, const auto& body) const {
    with_type(dtype, [&, from = row(i), factor = scale(i)]<class Stored>(std::type_identity<Stored>) {
      for (Index j = across.begin; j < across.end; ++j) {
        Stored stored{};
        std::memcpy(static_cast<void*>(&stored), from + j * Index{sizeof stored}, sizeof stored);
        body(j, static_cast<RealOf<Stored>>(stored) * factor);
      }
    });
  }

  /// One element, slowly.
  double operator()(Index i, Index j) const {
    double found = 0;
    for_each_in_row(i, {j, j + 1}, [&](Index, double value) { found = value; });
    return found;
  }
};

}  // namespace switchyard
