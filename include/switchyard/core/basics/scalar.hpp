// Element types, at compile time and at run time.
#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <type_traits>
#include <utility>

#include <Eigen/Core>

#include <switchyard/core/basics/compiled.hpp>
#include <switchyard/core/basics/size.hpp>

namespace switchyard {

using bfloat16 = Eigen::bfloat16;
using float16 = Eigen::half;

/// What tokens and activations can be. Weights may also be stored as float16 or int8.
template <class T>
concept ActivationScalar = std::same_as<T, float> || std::same_as<T, bfloat16> || std::same_as<T, double>;

/// The type of sums, routers and gradients: float, or double in a double layer.
template <class Scalar>
using RealOf = std::conditional_t<std::same_as<std::remove_const_t<Scalar>, double>, double, float>;

/// int4 exists only in packed weights, and has no C++ type.
enum class DType : std::uint8_t { float32, bfloat16, float16, float64, int8, int4 };

namespace detail {

[[noreturn, gnu::noinline]] inline void refuse_plain_int4() {
  fail("int4", "such weights exist only packed: call packed()");
}

}  // namespace detail

template <class T>
constexpr DType dtype_of() {
  using Plain = std::remove_const_t<T>;
  if constexpr (std::same_as<Plain, float>) {
    return DType::float32;
  } else if constexpr (std::same_as<Plain, bfloat16>) {
    return DType::bfloat16;
  } else if constexpr (std::same_as<Plain, float16>) {
    return DType::float16;
  } else if constexpr (std::same_as<Plain, double>) {
    return DType::float64;
  } else {
    static_assert(std::same_as<Plain, std::int8_t>, "Switchyard has no such element type");
    return DType::int8;
  }
}

/// Calls `body(std::type_identity<T>{})` with the C++ type of `dtype`.
template <class Body>
constexpr decltype(auto) with_type(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::bfloat16:
      return body(std::type_identity<bfloat16>{});
    case DType::float16:
      return body(std::type_identity<float16>{});
    case DType::float64:
      return body(std::type_identity<double>{});
    case DType::int8:
      return body(std::type_identity<std::int8_t>{});
    case DType::int4:
      detail::refuse_plain_int4();
    default:
      return body(std::type_identity<float>{});
  }
}

constexpr Index size_of(DType dtype) {
  if (dtype == DType::int4) detail::refuse_plain_int4();
  constexpr std::array<std::uint8_t, 5> sizes{4, 2, 2, 8, 1};
  return sizes[std::to_underlying(dtype)];
}

constexpr std::string_view name_of(DType dtype) {
  switch (dtype) {
    case DType::bfloat16:
      return "bfloat16";
    case DType::float16:
      return "float16";
    case DType::float64:
      return "float64";
    case DType::int8:
      return "int8";
    case DType::int4:
      return "int4";
    default:
      return "float32";
  }
}

/// Reads the exponent's bits through a volatile, because -ffast-math turns std::isfinite into `true`.
inline bool is_finite(double value) {
  constexpr std::uint64_t exponent = 0x7FF0'0000'0000'0000;
  const volatile auto bits = std::bit_cast<std::uint64_t>(value);
  return (bits & exponent) != exponent;
}

/// For rates and shares: 0 <= value < 1.
inline void require_fraction(double value, std::string_view operation, std::string_view name) {
  require(is_finite(value) && value >= 0 && value < 1, operation, name, " must be in [0, 1), got ", value);
}

inline void require_above_zero(double value, std::string_view operation, std::string_view name) {
  require(is_finite(value) && value > 0, operation, name, " must be above 0, got ", value);
}

inline void require_not_negative(double value, std::string_view operation, std::string_view name) {
  require(is_finite(value) && value >= 0, operation, name, " must be finite and not negative, got ", value);
}

}  // namespace switchyard
