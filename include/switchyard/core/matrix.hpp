// Row-major matrices whose element type is known at compile time: activations and their gradients.
#pragma once

#include <algorithm>
#include <concepts>
#include <iterator>
#include <span>
#include <type_traits>
#include <utility>

#include <switchyard/core/basics/size.hpp>
#include <switchyard/core/machine/memory.hpp>

namespace switchyard {

/// The half-open range [begin, end).
struct Range {
  Index begin = 0;
  Index end = 0;

  [[nodiscard]] Index size() const { return end - begin; }
};

/// `size` indices from `begin`, cut off at `end`.
constexpr Range run_from(Index begin, Index size, Index end) { return {begin, std::min(end, begin + size)}; }

/// Part `i` of `size` indices dealt out as evenly as can be into `parts`.
constexpr Range even_part(Index size, Index parts, Index i) {
  return {size * i / parts, size * (i + 1) / parts};
}

/// Someone else's memory, read as [rows, cols] with `stride` elements from one row to the next.
template <class T>
struct MatrixView {
  T* data = nullptr;
  Index rows = 0;
  Index cols = 0;
  Index stride = cols;

  [[nodiscard]] Shape shape() const { return {rows, cols}; }
  [[nodiscard]] T* row(Index i) const { return data + i * stride; }
  T& operator()(Index i, Index j) const { return row(i)[j]; }
  [[nodiscard]] MatrixView block(Range down, Range across) const {
    // A matrix without rows may have no memory to point into.
    return {down.size() == 0 ? data : row(down.begin) + across.begin, down.size(), across.size(), stride};
  }
  [[nodiscard]] MatrixView slice(Range down) const { return block(down, {0, cols}); }
  operator MatrixView<const T>() const {  // NOLINT(google-explicit-constructor)
    return {data, rows, cols, stride};
  }
};

/// Parameter types that take no part in template deduction, so that anything convertible is accepted.
template <class T>
using In = std::type_identity_t<MatrixView<const T>>;
template <class T>
using Out = std::type_identity_t<MatrixView<T>>;

namespace detail {

/// Whether a container's values lie row after row, with no gaps. Eigen's and xtensor's need not.
template <class Values>
bool is_row_major(const Values& values) {
  bool holds = true;
  if constexpr (requires { values.rowStride(); }) {
    holds = (values.cols() <= 1 || values.colStride() == 1) &&
            (values.rows() <= 1 || values.rowStride() == values.cols());
  } else if constexpr (requires { values.strides()[values.dimension()]; }) {
    Index stride = 1;
    for (std::size_t axis = values.dimension(); axis-- > 0;
         stride *= static_cast<Index>(values.shape()[axis]))
      holds = holds && (values.shape()[axis] == 1 || values.strides()[axis] == stride);
  }
  return holds;
}

/// An xtensor view's data() is that of the whole array.
auto* first_value(auto& values) {
  if constexpr (requires { values.data_offset(); }) {
    return values.data() + values.data_offset();
  } else {
    return std::data(values);
  }
}

}  // namespace detail

/// Views a std::vector, a span, or row-major Eigen or xtensor data as [rows, cols], after checking its size.
template <class Values>
  requires(!std::is_pointer_v<Values>)
auto as_matrix(Values& values, Index rows, Index cols) {
  require(std::ssize(values) == checked_product(rows, cols), "as_matrix", "shape ", Shape{rows, cols},
          " needs ", rows * cols, " values, got ", std::ssize(values));
  require(detail::is_row_major(values), "as_matrix",
          "these values do not lie row after row: copy them to a sy::RowMajorMatrix, or write x.data() if a "
          "column-major x has a token in each column");
  auto* first = detail::first_value(values);
  return MatrixView<std::remove_pointer_t<decltype(first)>>{first, rows, cols};
}

/// The same for a temporary span, whose values outlive it.
template <class T, std::size_t Size>
MatrixView<T> as_matrix(std::span<T, Size>&& values, Index rows, Index cols) {
  return as_matrix(values, rows, cols);
}

/// Takes the caller's word for the size.
template <class Pointer>
  requires std::is_pointer_v<std::remove_cvref_t<Pointer>>
auto as_matrix(Pointer&& values, Index rows, Index cols) {
  return as_matrix(std::span(values, values + checked_product(rows, cols)), rows, cols);
}

template <class T>
void fill(MatrixView<T> matrix, std::type_identity_t<T> value) {
  for (Index i = 0; i < matrix.rows; ++i) std::fill_n(matrix.row(i), matrix.cols, value);
}

template <class T>
void copy(In<T> from, MatrixView<T> to) {
  require_shape(from.shape(), to.shape(), "copy", "a source");
  for (Index i = 0; i < to.rows; ++i) std::copy_n(from.row(i), to.cols, to.row(i));
}

/// An owning matrix that keeps its storage when it shrinks, so that a warm pass allocates nothing.
template <class T>
class Matrix {
 public:
  Matrix() = default;
  /// Filled with zeros.
  Matrix(Index rows, Index cols) { fill(reuse_as(rows, cols), T(0)); }
  Matrix(const Matrix& other) { copy<T>(other, reuse_as(other.rows(), other.cols())); }
  Matrix(Matrix&& other) noexcept
      : memory_(std::move(other.memory_)), shape_(std::exchange(other.shape_, {})) {}
  Matrix& operator=(Matrix other) noexcept {
    std::swap(memory_, other.memory_);
    std::swap(shape_, other.shape_);
    return *this;
  }
  ~Matrix() = default;

  /// Gives the storage a new shape, and discards the values. Storage is made for `most_rows`, where a later
  /// call may need more.
  [[gnu::noinline]] MatrixView<T> reuse_as(Index rows, Index cols, Index most_rows = 0) {
    checked_product(rows, cols);
    shape_ = {};  // in case there is no memory
    memory_.reserve(std::max(rows, most_rows), cols, sizeof(T));
    shape_ = {rows, cols};
    return view();
  }

  [[nodiscard]] Index rows() const { return shape_.rows; }
  [[nodiscard]] Index cols() const { return shape_.cols; }
  [[nodiscard]] Shape shape() const { return shape_; }
  [[nodiscard]] MatrixView<T> view() { return {data(), rows(), cols()}; }
  [[nodiscard]] MatrixView<const T> view() const { return {data(), rows(), cols()}; }
  [[nodiscard]] auto* row(this auto&& self, Index i) { return self.view().row(i); }
  auto& operator()(this auto&& self, Index i, Index j) { return self.row(i)[j]; }
  operator MatrixView<T>() { return view(); }              // NOLINT(google-explicit-constructor)
  operator MatrixView<const T>() const { return view(); }  // NOLINT(google-explicit-constructor)

 private:
  [[nodiscard]] T* data() const { return reinterpret_cast<T*>(memory_.data()); }

  detail::Memory memory_;
  Shape shape_;
};

}  // namespace switchyard
