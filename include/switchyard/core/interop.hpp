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

/// [batch, length, d]. All other data is [tokens, d].
template <class T>
concept SequenceData = XtensorData<T> && xt::static_dimension<typename T::shape_type>::value != 2;

template <class Scalar>
using RowMajorMatrix = Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// The layout is spelled out, since the host may have changed XTENSOR_DEFAULT_LAYOUT.
template <class Scalar, std::size_t Axes = 3>
using RowMajorTokens = xt::xtensor<Scalar, Axes, xt::layout_type::row_major>;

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
    if (shape_ && batch == 1 && shape_->rows > 1 && real_.size() == length)
      fail(operation, "the mask has ", shape_->rows,
           " sequences, and the tokens are one: write .length = ", shape_->cols);
    if (shape_) require_shape(*shape_, {batch, length}, operation, "a mask");
    require(!given_ || real_.size() == batch * length, operation, "expected a mask of shape ",
            Shape{batch, length}, ", got ", real_.size(), " values");
    return {batch, length, real_};
  }

 private:
  template <class Value>
  void add(const Value& value) {
    if constexpr (!std::is_unsigned_v<Value>) {
      require(static_cast<double>(value) >= 0, "mask", "expected 1 for a real token and 0 for padding, got ",
              static_cast<double>(value), ": for a mask that is added to scores, write mask == 0");
    }
    real_.push_back(static_cast<bool>(value) ? 1 : 0);
  }

  bool given_ = false;
  std::optional<Shape> shape_;
  List<std::uint8_t> real_;
};

/// The optional arguments of a call on xtensor or Eigen data.
struct CallOptions {
  Mask mask{};
  Index length = 0;           ///< Cuts [tokens, d] data into sequences. 0: it is one sequence.
  OptionalContext context{};  ///< Without one, the call makes its own.
};

/// A pass together with its output.
template <class Pass, class Data>
struct WithOutput : Pass {
  Data y;
};

namespace detail {

/// The caller's tokens as rows. They are copied only if they are not row-major in memory already.
template <class Scalar>
class TokenRows {
 public:
  template <class Data>
  TokenRows(const Data& data, [[maybe_unused]] std::string_view operation) {
    if constexpr (XtensorData<Data>) {
      constexpr bool fits = std::same_as<std::decay_t<typename Data::value_type>, Scalar>;
      static_assert(fits,
                    "The tokens must have the layer's type: write xt::cast<float>(x) for a float layer");
      if constexpr (fits) read_xtensor(data, operation);
    } else if constexpr (EigenData<Data>) {
      constexpr bool fits = std::same_as<typename Data::Scalar, Scalar>;
      static_assert(fits, "The tokens must have the layer's type: write x.cast<float>() for a float layer");
      if constexpr (fits) read_eigen(data);
    } else {
      constexpr bool fits = std::convertible_to<const Data&, MatrixView<const Scalar>>;
      static_assert(fits, "For a buffer of the layer's type, write sy::as_matrix(values, tokens, d_model)");
      if constexpr (fits) view_ = data;
    }
  }

  [[nodiscard]] MatrixView<const Scalar> view() const { return view_; }

  /// [batch, length], where data without a batch axis is one sequence.
  [[nodiscard]] Shape sequences() const { return sequences_.value_or(Shape{1, view_.rows}); }

  /// Eigen users often keep a token in each column.
  void require_width(Index d_model, std::string_view operation) const {
    require(view_.cols == d_model || view_.rows != d_model || sequences_, operation, "expected a row of ",
            d_model, " values for each token, got ", view_.shape(),
            ": if the tokens are its columns, write x.transpose()");
    require_shape(view_.shape(), {view_.rows, d_model}, operation, "tokens");
  }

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
  template <class Data>
  void read_xtensor(const Data& data, std::string_view operation) {
    const std::size_t axes = data.dimension();
    const auto size = [&](std::size_t axis) { return static_cast<Index>(data.shape()[axis]); };
    if constexpr (SequenceData<Data>) {
      require(axes == 3, operation, "expected [batch, length, d_model], got ", axes,
              " dimensions: write xt::reshape_view(x, {batch, length, d_model})");
      sequences_ = Shape{size(0), size(1)};
    }
    const Index rows = sequences_ ? size(0) * size(1) : size(0);
    const Index cols = size(axes - 1);
    if constexpr (xt::has_data_interface<Data>::value) {
      view_ = {first_value(data), rows, cols};
      if (is_row_major(data)) return;
    }
    view_ = copy_.reuse_as(rows, cols);
    std::copy_n(data.template begin<xt::layout_type::row_major>(), rows * cols, copy_.row(0));
  }

  template <class Data>
  void read_eigen(const Data& data) {
    // Eigen 3.4's indexed views claim direct access, but have no data().
    if constexpr ((Data::Flags & Eigen::DirectAccessBit) != 0 && requires { data.data(); }) {
      view_ = {data.data(), data.rows(), data.cols(), data.rowStride()};
      if (data.colStride() == 1 && data.rowStride() >= data.cols()) return;
    }
    view_ = copy_.reuse_as(data.rows(), data.cols());
    Eigen::Map<RowMajorMatrix<Scalar>>(copy_.row(0), data.rows(), data.cols()) = data.matrix();
  }

  MatrixView<const Scalar> view_;
  std::optional<Shape> sequences_;
  Matrix<Scalar> copy_;
};

/// An uninitialised result: xtensor for xtensor data, Eigen for Eigen data, and otherwise a Matrix.
template <class Scalar, class Data>
auto result_of_kind(Index batch, Index length, Index cols) {
  [[maybe_unused]] const auto size = [](Index n) { return static_cast<std::size_t>(n); };
  if constexpr (SequenceData<Data>) {
    return RowMajorTokens<Scalar>::from_shape({size(batch), size(length), size(cols)});
  } else if constexpr (XtensorData<Data>) {
    return RowMajorTokens<Scalar, 2>::from_shape({size(batch * length), size(cols)});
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

template <class Scalar, std::size_t Axes>
MatrixView<Scalar> rows_of(RowMajorTokens<Scalar, Axes>& result) {
  const auto size = [&](std::size_t axis) { return static_cast<Index>(result.shape()[axis]); };
  return {result.data(), Axes == 3 ? size(0) * size(1) : size(0), size(Axes - 1)};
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
