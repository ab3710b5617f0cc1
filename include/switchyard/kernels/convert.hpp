// Copies of weights in another element type.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <utility>

#include <switchyard/core/context.hpp>
#include <switchyard/core/parameters.hpp>
#include <switchyard/core/tensor.hpp>

namespace switchyard {
namespace detail {

/// Calls `body(j, value)` along row `i`. Every stored type widens to double exactly.
template <class Body>
void for_each_in_row(const TensorView& from, Index i, const Body& body) {
  const std::byte* row = from.row(i);
  const float scale = from.scale(i);
  with_type(from.dtype, [&, cols = from.cols]<class Stored>(std::type_identity<Stored>) {
    for (Index j = 0; j < cols; ++j) {
      Stored stored{};
      std::memcpy(static_cast<void*>(&stored), row + j * Index{sizeof stored}, sizeof stored);
      body(j, static_cast<RealOf<Stored>>(stored) * scale);
    }
  });
}

}  // namespace detail

/// A read-only int8 copy, symmetric, with one scale a row: the row's largest magnitude becomes 127.
inline Tensor quantize(const Tensor& tensor, Context& context) {
  const TensorView& from = tensor.view();
  const Index scale_bytes = checked_product(from.rows, sizeof(float));
  const auto memory = std::make_shared<detail::Memory>(tensor.size() + scale_bytes);
  std::byte* scales = memory->data() + tensor.size();
  context.for_each_row(from.rows, from.cols, [&](Index i) {
    double largest = 0;
    detail::for_each_in_row(from, i, [&](Index j, double value) {
      if (!is_finite(value) || std::abs(value) > std::numeric_limits<float>::max()) {
        fail("quantize", "weights must be finite in float32, got ", value, " at ", Shape{i, j});
      }
      largest = std::max(largest, std::abs(value));
    });
    const float scale = std::max(static_cast<float>(largest / 127), std::numeric_limits<float>::min());
    std::memcpy(scales + i * Index{sizeof scale}, &scale, sizeof scale);
    auto* row = reinterpret_cast<std::int8_t*>(memory->data()) + i * from.cols;
    const double steps = 1.0 / scale;
    detail::for_each_in_row(from, i, [&](Index j, double value) {
      row[j] = static_cast<std::int8_t>(value * steps + std::copysign(0.5, value));
    });
  });
  return Tensor::shared({memory->data(), DType::int8, from.rows, from.cols, from.cols, scales}, memory);
}

/// An owned, writable copy, rounded to nearest. For int8 it is quantize(), whose result is read-only.
inline Tensor convert(const Tensor& tensor, DType dtype, Context& context) {
  if (dtype == DType::int8) return quantize(tensor, context);
  const TensorView& from = tensor.view();
  Tensor copy = Tensor::zeros(from.rows, from.cols, dtype);
  with_type(dtype, [&]<class T>(std::type_identity<T>) {
    const MatrixView<T> to = copy.edit_now<T>();
    context.for_each_row(from.rows, from.cols, [&](Index i) {
      detail::for_each_in_row(from, i, [row = to.row(i)](Index j, auto value) {
        row[j] = static_cast<T>(static_cast<RealOf<T>>(value));
      });
    });
  });
  return copy;
}

/// The type that `parameter` has in a model of `dtype`: routers, norms and biases keep full precision.
inline DType stored_type(const Parameter& parameter, DType dtype) {
  return parameter.is_narrowable() || dtype == DType::float64 ? dtype : DType::float32;
}

/// As convert(), to stored_type(), with the parameter's name in any error.
inline Tensor convert(const Parameter& parameter, const Tensor& tensor, DType dtype, Context& context) {
  try {
    return convert(tensor, stored_type(parameter, dtype), context);
  } catch (const Error& error) {
    fail(parameter.path.str(), error.what());
  }
}

/// Owned copies of all tensors, in stored_type(). Move the weights in, and each is freed once it is copied.
template <class Weights>
Weights converted(Weights weights, DType dtype, Context& context) {
  for_each_parameter(weights, [&](const Parameter& parameter, Tensor& tensor) {
    tensor = convert(parameter, tensor, dtype, context);
  });
  return weights;
}

}  // namespace switchyard
