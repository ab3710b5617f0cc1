// Reads xtensor and Eigen data as token matrices, and makes results of the same kind.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string_view>

#include <Eigen/Core>
#if __has_include(<xtensor/containers/xtensor.hpp>)
#include <xtensor/containers/xtensor.hpp>
#else
#include <xtensor/xtensor.hpp>
#endif

#include <switchyard/core/basics/list.hpp>
#include <switchyard/core/context.hpp>
#include <switchyard/core/matrix.hpp>
#include <switchyard/core/token_layout.hpp>

namespace switchyard {

template <class T>
concept XtensorData = xt::is_xexpression<T>::value;
template <class T>
concept EigenData = requires {
  typename T::Scalar;
  T::RowsAtCompileTime;
};

template <class Scalar>
using RowMajorMatrix = Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// The layout is spelled out, since the host may have changed XTENSOR_DEFAULT_LAYOUT.
template <class Scalar>
using RowMajorTokens = xt::xtensor<Scalar, 3, xt::layout_type::row_major>;

/// Marks real tokens with anything but 0: [batch, length] from xtensor or Eigen, or one value a row.
class Mask {
 public:
  Mask() = default;

  template <class Data>
  requires XtensorData<Data> || EigenData<Data> || requires(const Data& values) { std::begin(values); }
  Mask(const Data& data) : given_(true) {  // NOLINT(google-explicit-constructor)
    if constexpr (EigenData<Data>) {
      const auto& values = data.eval();
      if (values.rows() > 1 && values.cols() > 1) shape_ = Shape{values.rows(), values.cols()};
      for (Index i = 0; i < values.rows(); ++i) {
        for (Index j = 0; j < values.cols(); ++j) add(values(i, j));
      }
    } else if constexpr (XtensorData<Data>) {
      if (data.dimension() == 2)
        shape_ = Shape{static_cast<Index>(data.shape()[0]), static_cast<Index>(data.shape()[1])};
      constexpr auto order = xt::layout_type::row_major;
      for (auto it = data.template begin<order>(); it != data.template end<order>(); ++it) add(*it);
    } else {
      for (const auto& value : data) add(value);
    }
  }

  [[nodiscard]] TokenLayout layout(Index batch, Index length, std::string_view operation) const {
    if (shape_) require_shape(*shape_, {batch, length}, operation, "a mask");
    require(!given_ || real_.size() == batch * length, operation, "expected a mask of shape ",
            Shape{batch, length}, ", got ", real_.size(), " values");
    return {batch, length, real_};
  }

 private:
  template <class Value>
  void add(const Value& value) {
    real_.push_back(static_cast<bool>(value) ? 1 : 0);
  }

  bool given_ = false;
  std::optional<Shape> shape_;
  List<std::uint8_t> real_;
};

/// The optional arguments of a call on xtensor or Eigen data.
struct CallOptions {
  Mask mask{};
  Index length = 0;            ///< Cuts [tokens, d] data into sequences. 0: it is one sequence.
  Context* context = nullptr;  ///< Null: a new one for this call, on all processors.
};

/// A pass together with its output.
template <class Pass, class Data>
struct WithOutput : Pass {
  Data y;
};

namespace detail {

/// The caller's context, or one that lasts for a call. That one starts only the threads that `multiply_adds`
/// are worth.
class CallContext {
 public:
  CallContext(Context* given, double multiply_adds)
      : context_(given != nullptr ? given
                                  : &own_.emplace(ContextOptions{.threads = threads_worth(multiply_adds)})) {}
  Context& operator*() const { return *context_; }

 private:
  static Index threads_worth(double multiply_adds) {
    const double worth = multiply_adds / 8e6;  // each a few times as long as starting a thread
    return worth < 2 ? 1 : static_cast<Index>(std::min(worth, as_double(available_threads())));
  }

  std::optional<Context> own_;
  Context* context_;
};

/// The caller's tokens as rows. They are copied only if they are not row-major in memory already.
template <class Scalar>
class TokenRows {
 public:
  template <XtensorData Data>
  TokenRows(const Data& data, std::string_view operation) {
    static_assert(std::same_as<std::decay_t<typename Data::value_type>, Scalar>,
                  "tokens must have the layer's scalar type");
    require(data.dimension() == 3, operation, "expected [batch, length, d_model], got ", data.dimension(),
            " dimensions");
    const auto size = [&](std::size_t axis) { return static_cast<Index>(data.shape()[axis]); };
    sequences_ = Shape{size(0), size(1)};
    const Index rows = size(0) * size(1);
    if constexpr (xt::has_data_interface<Data>::value) {
      const auto steps_by = [&](std::size_t axis, Index stride) {
        return size(axis) == 1 || data.strides()[axis] == stride;
      };
      if (steps_by(2, 1) && steps_by(1, size(2)) && steps_by(0, size(1) * size(2))) {
        view_ = {data.data() + data.data_offset(), rows, size(2)};
        return;
      }
    }
    const MatrixView<Scalar> copied = copy_.reuse_as(rows, size(2));
    std::copy_n(data.template begin<xt::layout_type::row_major>(), rows * size(2), copied.data);
    view_ = copied;
  }

  template <EigenData Data>
  TokenRows(const Data& data, std::string_view /*operation*/) {
    static_assert(std::same_as<typename Data::Scalar, Scalar>, "tokens must have the layer's scalar type");
    // Eigen 3.4's indexed views claim direct access, but have no data().
    if constexpr ((Data::Flags & Eigen::DirectAccessBit) != 0 && requires { data.data(); }) {
      if (data.colStride() == 1 && data.rowStride() >= data.cols()) {
        view_ = {data.data(), data.rows(), data.cols(), data.rowStride()};
        return;
      }
    }
    const MatrixView<Scalar> copied = copy_.reuse_as(data.rows(), data.cols());
    Eigen::Map<RowMajorMatrix<Scalar>>(copied.data, copied.rows, copied.cols) = data.matrix();
    view_ = copied;
  }

  TokenRows(MatrixView<const Scalar> data, std::string_view /*operation*/) : view_(data) {}

  [[nodiscard]] MatrixView<const Scalar> view() const { return view_; }

  /// [batch, length], where data without a batch axis is one sequence.
  [[nodiscard]] Shape sequences() const { return sequences_.value_or(Shape{1, view_.rows}); }

  /// `length` is as in CallOptions.
  [[nodiscard]] TokenLayout layout(const Mask& mask, Index length, std::string_view operation) const {
    if (sequences_) {
      require(length == 0 || length == sequences_->cols, operation, "length is ", length,
              ", but the data's is ", sequences_->cols);
      return mask.layout(sequences_->rows, sequences_->cols, operation);
    }
    if (length == 0) return mask.layout(1, view_.rows, operation);
    require(length > 0 && view_.rows % length == 0, operation, view_.rows,
            " tokens do not divide into sequences of length ", length);
    return mask.layout(view_.rows / length, length, operation);
  }

  /// Refuses [batch, length] data whose rows are as many as the layout's, but are cut up differently.
  void require_layout(const TokenLayout& layout, std::string_view operation, std::string_view name) const {
    if (!sequences_ || layout.sequences() == 0) return;
    require_shape(*sequences_, {layout.sequences(), layout.rows_of(0).size()}, operation, name);
  }

 private:
  MatrixView<const Scalar> view_;
  std::optional<Shape> sequences_;
  Matrix<Scalar> copy_;
};

/// An uninitialised result: xtensor for xtensor data, Eigen for Eigen data, and otherwise a Matrix.
template <class Scalar, class Data>
auto result_of_kind(Index batch, Index length, Index cols) {
  if constexpr (XtensorData<Data>) {
    const auto size = [](Index n) { return static_cast<std::size_t>(n); };
    return RowMajorTokens<Scalar>::from_shape({size(batch), size(length), size(cols)});
  } else if constexpr (EigenData<Data>) {
    return RowMajorMatrix<Scalar>(batch * length, cols);
  } else {
    return Matrix<Scalar>(batch * length, cols);
  }
}

template <class Data, class Scalar>
auto result_like(const TokenRows<Scalar>& rows) {
  return result_of_kind<Scalar, Data>(rows.sequences().rows, rows.sequences().cols, rows.view().cols);
}

template <class Scalar>
MatrixView<Scalar> rows_of(RowMajorTokens<Scalar>& result) {
  return {result.data(), static_cast<Index>(result.shape()[0] * result.shape()[1]),
          static_cast<Index>(result.shape()[2])};
}
template <class Scalar>
MatrixView<Scalar> rows_of(RowMajorMatrix<Scalar>& result) {
  return {result.data(), result.rows(), result.cols()};
}
template <class Scalar>
MatrixView<Scalar> rows_of(Matrix<Scalar>& result) {
  return result.view();
}

}  // namespace detail
}  // namespace switchyard
