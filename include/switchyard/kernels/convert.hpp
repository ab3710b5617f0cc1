// Copies of weights in another element type.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include <switchyard/core/context.hpp>
#include <switchyard/core/parameters.hpp>
#include <switchyard/core/tensor.hpp>

namespace switchyard {
namespace detail {

/// Whether `count` values of any alignment are all finite. It reads their exponents' bits, which is quick,
/// and holds under -ffast-math.
template <class T>
bool are_finite(const std::byte* values, Index count) {
  using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t,
                                  std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint16_t>>;
  constexpr auto sign = static_cast<Bits>(Bits{1} << (8 * sizeof(T) - 1));
  constexpr auto lowest = static_cast<Bits>(Bits{1} << (std::numeric_limits<T>::digits - 1));
  constexpr auto exponent = static_cast<Bits>(sign - lowest);
  Bits carries = 0;  // Adding 1 to an exponent carries into the sign only if it is all ones.
  for (Index j = 0; j < count; ++j) {
    Bits bits = 0;
    std::memcpy(&bits, values + j * Index{sizeof bits}, sizeof bits);
    carries |= static_cast<Bits>((bits & exponent) + lowest);
  }
  return (carries & sign) == 0;
}

inline bool is_finite_row(const TensorView& view, Index i) {
  return with_type(view.dtype, [&]<class T>(std::type_identity<T>) {
    if constexpr (std::same_as<T, std::int8_t>) {
      return is_finite(view.scale(i));
    } else {
      return are_finite<T>(view.row(i), view.cols);
    }
  });
}

/// Refuses a value in row `i` that is finite in `from`, and is not in its copy `to`.
inline void require_no_overflow(const TensorView& from, const TensorView& to, Index i) {
  if (is_finite_row(to, i)) return;
  for (Index j = 0; j < from.cols; ++j) {
    const double value = from(i, j);
    if (!is_finite(value) || is_finite(to(i, j))) continue;
    const double size = std::abs(value);
    const DType wider = size <= static_cast<float>(std::numeric_limits<bfloat16>::max()) ? DType::bfloat16
                        : size <= std::numeric_limits<float>::max()                      ? DType::float32
                                                                                         : DType::float64;
    fail("convert", value, " at ", Shape{i, j}, " would be infinite in ", name_of(to.dtype), ": use ",
         name_of(wider), ", which has the range for it");
  }
}

/// Refuses a NaN or an infinity. `name` starts the message.
inline void require_finite(const Tensor& tensor, const std::string& name, Context& context) {
  const TensorView& view = tensor.view();
  context.for_each_row(view.rows, view.cols, [&](Index i) {
    if (is_finite_row(view, i)) return;
    for (Index j = 0; j < view.cols; ++j) {
      require(is_finite(view(i, j)), name, "weights must be finite, got ", view(i, j), " at ", Shape{i, j});
    }
  });
}

}  // namespace detail

/// A read-only int8 copy, symmetric, with one scale a row: the row's largest magnitude becomes 127.
inline Tensor quantize(const Tensor& tensor, Context& context) {
  const TensorView& from = tensor.view();
  tensor.require_unchanged();
  const Index scale_bytes = checked_product(from.rows, sizeof(float));
  const auto memory = std::make_shared<detail::Memory>(tensor.size() + scale_bytes);
  std::byte* scales = memory->data() + tensor.size();
  context.for_each_row(from.rows, from.cols, [&](Index i) {
    double largest = 0;
    from.for_each_in_row(i, {0, from.cols}, [&](Index j, double value) {
      if (!is_finite(value) || std::abs(value) > std::numeric_limits<float>::max()) {
        fail("quantize", "weights must be finite in float32, got ", value, " at ", Shape{i, j});
      }
      largest = std::max(largest, std::abs(value));
    });
    const float scale = std::max(static_cast<float>(largest / 127), std::numeric_limits<float>::min());
    std::memcpy(scales + i * Index{sizeof scale}, &scale, sizeof scale);
    auto* row = reinterpret_cast<std::int8_t*>(memory->data()) + i * from.cols;
    const double steps = 1.0 / scale;
    from.for_each_in_row(i, {0, from.cols}, [&](Index j, double value) {
      row[j] = static_cast<std::int8_t>(value * steps + std::copysign(0.5, value));
    });
  });
  tensor.require_unchanged();
  return Tensor::shared({memory->data(), DType::int8, from.rows, from.cols, from.cols, scales}, memory);
}

/// An owned, writable copy, rounded to nearest. For int8 it is quantize(), whose result is read-only.
/// A finite value that is too large for `dtype` is refused.
inline Tensor convert(const Tensor& tensor, DType dtype, Context& context) {
  if (dtype == DType::int8) return quantize(tensor, context);
  const TensorView& from = tensor.view();
  tensor.require_unchanged();
  const bool may_overflow = dtype != from.dtype && (size_of(dtype) == 2 || from.dtype == DType::float64);
  Tensor copy = Tensor::zeros(from.rows, from.cols, dtype);
  with_type(dtype, [&]<class T>(std::type_identity<T>) {
    const MatrixView<T> to = copy.edit<T>();
    context.for_each_row(from.rows, from.cols, [&](Index i) {
      from.for_each_in_row(i, {0, from.cols}, [row = to.row(i)](Index j, auto value) {
        row[j] = static_cast<T>(static_cast<RealOf<T>>(value));
      });
      if (may_overflow) detail::require_no_overflow(from, copy.view(), i);
    });
  });
  tensor.require_unchanged();
  return copy;
}

/// The type that `parameter` has in a model of `dtype`: routers, norms and biases keep full precision.
inline DType stored_type(const Parameter& parameter, DType dtype) {
  return parameter.is_narrowable() || dtype == DType::float64 ? dtype : DType::float32;
}

/// As convert(), with `name` in front of any error about the values.
inline Tensor convert(const std::string& name, const Tensor& tensor, DType dtype, Context& context) {
  try {
    return convert(tensor, dtype, context);
  } catch (const Error& error) {
    tensor.require_unchanged();
    fail(name, error.what());
  }
}

/// As convert(), to stored_type(). An error gives the name that the tensor has in its file, or else its own.
inline Tensor convert(const Parameter& parameter, const Tensor& tensor, DType dtype, Context& context) {
  return convert(tensor.origin() != nullptr ? tensor.origin()->source : parameter.path.str(), tensor,
                 stored_type(parameter, dtype), context);
}

/// Owned copies of all tensors, in stored_type(). Move the weights in, and each is freed once it is copied.
template <class Weights>
Weights converted(Weights weights, DType dtype, Context& context) {
  for_each_parameter(weights, [&](const Parameter& parameter, Tensor& tensor) {
    tensor = convert(parameter, tensor, dtype, context);
  });
  return weights;
}

/// As converted(), but a tensor that has its type already stays where it is.
template <class Weights>
Weights in_type(Weights weights, DType dtype, Context& context) {
  for_each_parameter(weights, [&](const Parameter& parameter, Tensor& tensor) {
    if (tensor.dtype() != stored_type(parameter, dtype)) tensor = convert(parameter, tensor, dtype, context);
  });
  return weights;
}

}  // namespace switchyard
