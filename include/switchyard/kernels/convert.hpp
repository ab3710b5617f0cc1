// Copies of weights in another element type.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

#include <switchyard/core/context.hpp>
#include <switchyard/core/distributed/partition.hpp>
#include <switchyard/core/parameters.hpp>
#include <switchyard/core/tensor.hpp>
#include <switchyard/kernels/packed/panel_kernel.hpp>
#include <switchyard/kernels/rows/quantize.hpp>
#include <switchyard/kernels/rows/sums.hpp>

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
  const auto add = [&](Index j) {
    Bits bits = 0;
    std::memcpy(&bits, values + j * Index{sizeof bits}, sizeof bits);
    carries |= static_cast<Bits>((bits & exponent) + lowest);
  };
  constexpr Index run = 128;  // at -O2, g++ vectorises only a loop of a known length
  Index j = 0;
  for (; j + run <= count; j += run) {
    for (Index k = 0; k < run; ++k) add(j + k);
  }
  for (; j < count; ++j) add(j);
  return (carries & sign) == 0;
}

inline bool is_finite_row(const TensorView& view) {
  return with_type(view.dtype, [&]<class T>(std::type_identity<T>) {
    if constexpr (std::same_as<T, std::int8_t>) {
      return is_finite(view.scale(0));
    } else {
      return are_finite<T>(view.data, view.cols);
    }
  });
}

/// Gives a tensor's rows in another type, one at a time. Each thread needs its own.
class RowConverter {
 public:
  /// Floats of `space` for rows of this length.
  static Index space_for(Index cols) { return round_up(cols, 16); }

  RowConverter(const Tensor& from, InstructionSet isa, float* space)
      : from_(from), isa_(isa), floats_(space) {
    std::fill(space + from.cols(), space + space_for(from.cols()), 0.0F);
  }

  /// Returns the row's scale, which is 1 unless T is int8.
  template <class T>
  float write(Index i, T* to) const {
    const Index cols = from_.cols();
    if (from_.dtype() == dtype_of<T>() && from_.packed() == nullptr) {
      std::memcpy(static_cast<void*>(to), from_.view().row(i), static_cast<std::size_t>(cols) * sizeof(T));
      return from_.view().scale(i);
    }
    if constexpr (std::same_as<T, std::int8_t>) {
      const double largest = read_finite(i, floats_);
      const float scale = std::max(static_cast<float>(largest / 127), std::numeric_limits<float>::min());
      kernels::round_to_int8(isa_, floats_, scale, to, cols);
      return scale;
    } else {
      kernels::read_row(isa_, from_, i, floats_);
      if constexpr (std::same_as<T, bfloat16>) {
        kernels::vectorized(isa_, [to, cols, from = floats_]<class Target>(Target) SWITCHYARD_INLINE {
          using V = kernels::Vec<Target, float>;
          kernels::for_each_vector<V>(cols, [&](Index j, Index count) SWITCHYARD_INLINE {
            kernels::load<V>(from + j).store(to + j, count);
          });
        });
      } else if constexpr (std::same_as<T, float>) {
        std::copy_n(floats_, cols, to);
      } else {
        std::transform(floats_, floats_ + cols, to, [](float value) { return static_cast<T>(value); });
      }
      if (sizeof(T) == 2 || from_.dtype() == DType::float64) require_no_overflow(i, to);
      return 1;
    }
  }

  /// Reads a row that is about to be quantised, and returns its largest magnitude. Zeros must follow it in
  /// `to`, up to a multiple of 16.
  float read_finite(Index i, float* to) const {
    kernels::read_row(isa_, from_, i, to);
    const float largest = kernels::largest_magnitude(isa_, to, from_.cols());
    for (Index j = 0; !is_finite(largest); ++j) {
      require(is_finite(to[j]), "quantize", "weights must be finite in float32, got ", value_at(i, j, to),
              " at ", Shape{i, j});
    }
    return largest;
  }

  /// Row i as it is stored, or in float32 if it is packed.
  [[nodiscard]] TensorView plain_row(Index i) const {
    if (from_.packed() == nullptr) return from_.view().slice({i, i + 1});
    kernels::read_row(isa_, from_, i, floats_);
    return TensorView::of(MatrixView<const float>{floats_, 1, from_.cols()});
  }

 private:
  /// A float64 value may be finite although its float is not.
  [[nodiscard]] double value_at(Index i, Index j, const float* read) const {
    return from_.packed() != nullptr ? read[j] : from_(i, j);
  }

  template <class T>
  void require_no_overflow(Index i, const T* copy) const {
    if (are_finite<T>(reinterpret_cast<const std::byte*>(copy), from_.cols())) return;
    for (Index j = 0; j < from_.cols(); ++j) {
      const double value = value_at(i, j, floats_);
      if (!is_finite(value) || is_finite(static_cast<double>(copy[j]))) continue;
      const double size = std::abs(value);
      const DType wider = size <= static_cast<float>(std::numeric_limits<bfloat16>::max()) ? DType::bfloat16
                          : size <= std::numeric_limits<float>::max()                      ? DType::float32
                                                                                           : DType::float64;
      fail("convert", value, " at ", Shape{i, j}, " would be infinite in ", name_of(dtype_of<T>()), ": use ",
           name_of(wider), ", which has the range for it");
    }
  }

  const Tensor& from_;
  InstructionSet isa_;
  float* floats_;
};

/// Calls `body(converter, i)` for each row of `tensor`, on all threads.
inline void convert_rows(const Tensor& tensor, Context& context,
                         FunctionRef<void(const RowConverter&, Index)> body) {
  tensor.require_unchanged();
  Scratch scratch = context.scratch();
  const auto space = scratch.matrix<float>(context.threads(), RowConverter::space_for(tensor.cols()));
  const Index run = ceil_div(Index{1} << 16, std::max<Index>(tensor.cols(), 1));
  context.parallel_for(ceil_div(tensor.rows(), run), [&](Index task, Index worker) {
    const RowConverter converter(tensor, context.isa(), space.row(worker));
    const Range rows = run_from(task * run, run, tensor.rows());
    for (Index i = rows.begin; i < rows.end; ++i) body(converter, i);
  });
  tensor.require_unchanged();
}

/// The name that a tensor has in its file, or else its own.
inline std::string source_of(const Parameter& parameter, const Tensor& tensor) {
  return tensor.origin() != nullptr ? tensor.origin()->source : parameter.path.str();
}

/// Returns `make()`, and puts `name` in front of any error about the tensor's values.
inline Tensor naming_errors(const std::string& name, const Tensor& tensor, FunctionRef<Tensor()> make) {
  try {
    return make();
  } catch (const Error& error) {
    tensor.require_unchanged();
    fail(name, error.what());
  }
}

}  // namespace detail

/// A read-only int8 copy, symmetric, with one scale a row: the row's largest magnitude becomes 127. This and
/// convert() are templates only so that a program which calls neither compiles no int8 kernel.
template <class Byte = std::int8_t>
Tensor quantize(const Tensor& tensor, Context& context) {
  const auto [rows, cols] = tensor.shape();
  const auto memory = std::make_shared<detail::Memory>(tensor.size() + checked_product(rows, sizeof(float)));
  auto* values = reinterpret_cast<std::int8_t*>(memory->data());
  std::byte* scales = memory->data() + tensor.size();
  detail::convert_rows(tensor, context, [&](const detail::RowConverter& converter, Index i) {
    const float scale = converter.write(i, values + i * tensor.cols());
    std::memcpy(scales + i * Index{sizeof scale}, &scale, sizeof scale);
  });
  return Tensor::shared(kernels::scaled_bytes<Byte>({memory->data(), DType::int8, rows, cols}, scales),
                        memory);
}

/// A read-only int8 weight in the caller's memory, which must outlive it: W(i, j) = scales[i] · values(i, j).
template <class Byte = std::int8_t>
Tensor borrow_int8(std::type_identity_t<MatrixView<const Byte>> values, std::span<const float> scales) {
  require(std::ssize(scales) == values.rows, "borrow_int8", "expected a scale for each of ", values.rows,
          " rows, got ", scales.size());
  return Tensor::shared(
      kernels::scaled_bytes<Byte>(Tensor::borrow(values).view(), std::as_bytes(scales).data()), nullptr);
}

/// An owned, writable copy, rounded to nearest, also of a packed tensor. For int8 it is quantize(), whose
/// result is read-only. A finite value that is too large for `dtype` is refused.
template <class Byte = std::int8_t>
Tensor convert(const Tensor& tensor, DType dtype, Context& context) {
  if (dtype == DType::int8) return quantize<Byte>(tensor, context);
  Tensor copy = Tensor::unset(tensor.rows(), tensor.cols(), dtype);
  with_type(dtype, [&]<class T>(std::type_identity<T>) {
    detail::convert_rows(tensor, context,
                         [to = copy.edit<T>()](const detail::RowConverter& converter, Index i) {
                           converter.write(i, to.row(i));
                         });
  });
  return copy;
}

/// The type that `parameter` has in a model of `dtype`: routers, norms and biases keep full precision, and
/// only routed experts go below 8 bits.
inline DType stored_type(const Parameter& parameter, DType dtype) {
  if (!parameter.is_narrowable()) return dtype == DType::float64 ? dtype : DType::float32;
  return dtype == DType::int4 && parameter.expert < 0 ? DType::int8 : dtype;
}

/// As convert(), with `name` in front of any error about the values.
template <class Byte = std::int8_t>
Tensor convert(const std::string& name, const Tensor& tensor, DType dtype, Context& context) {
  return detail::naming_errors(name, tensor, [&] { return convert<Byte>(tensor, dtype, context); });
}

/// As convert(), to stored_type(). An error gives the name that the tensor has in its file, or else its own.
template <class Byte = std::int8_t>
Tensor convert(const Parameter& parameter, const Tensor& tensor, DType dtype, Context& context) {
  return convert<Byte>(detail::source_of(parameter, tensor), tensor, stored_type(parameter, dtype), context);
}

/// Owned copies of all tensors, in stored_type(). Move the weights in, and each is freed once it is copied.
template <class Weights>
Weights converted(Weights weights, DType dtype, Context& context) {
  for_each_parameter(weights, [&](const Parameter& parameter, Tensor& tensor) {
    tensor = convert(parameter, tensor, dtype, context);
  });
  return weights;
}

/// A plain copy in the tensor's own type. int4 becomes float32, which holds its values exactly.
template <class Byte = std::int8_t>
Tensor plain_copy(const Tensor& tensor, Context& context) {
  return convert<Byte>(tensor, tensor.dtype() == DType::int4 ? DType::float32 : tensor.dtype(), context);
}

/// The weights with a plain_copy() of each packed tensor.
template <class Weights>
Weights unpacked(Weights weights, Context& context) {
  for_each_parameter(weights, [&](const Parameter& /*parameter*/, Tensor& tensor) {
    if (tensor.packed() != nullptr) tensor = plain_copy(tensor, context);
  });
  return weights;
}

/// As cut(), also through a packed tensor. Only that piece of it stays in memory, as a plain_copy().
template <class Byte = std::int8_t>
Tensor cut(Tensor whole, const Piece& piece, Context& context) {
  if (whole.packed() == nullptr || piece.size() == 0 || piece.shape() == whole.shape())
    return cut(std::move(whole), piece);
  return plain_copy<Byte>(cut(plain_copy<Byte>(whole, context), piece), context);
}

namespace detail {

/// Refuses a NaN or an infinity. `name` starts the message.
inline void require_finite(const Tensor& tensor, const std::string& name, Context& context) {
  convert_rows(tensor, context, [&](const RowConverter& converter, Index i) {
    const TensorView row = converter.plain_row(i);
    if (is_finite_row(row)) return;
    for (Index j = 0; j < row.cols; ++j)
      require(is_finite(row(0, j)), name, "weights must be finite, got ", row(0, j), " at ", Shape{i, j});
  });
}

}  // namespace detail

}  // namespace switchyard
