// Sizes and shapes, with arithmetic that refuses to wrap.
#pragma once

#include <ostream>
#include <string_view>

#include <switchyard/core/basics/index.hpp>
#include <switchyard/core/error.hpp>

namespace switchyard {

inline void require_positive(Index value, std::string_view operation, std::string_view name) {
  require(value > 0, operation, name, " must be at least 1, got ", value);
}

struct Shape {
  Index rows = 0;
  Index cols = 0;

  friend bool operator==(const Shape&, const Shape&) = default;
  friend std::ostream& operator<<(std::ostream& out, const Shape& shape) {
    return out << '[' << shape.rows << ", " << shape.cols << ']';
  }
};

[[gnu::noinline]] inline void require_shape(Shape got, Shape expected, std::string_view operation,
                                            std::string_view name) {
  require(got == expected, operation, "expected ", name, " of shape ", expected, ", got ", got);
}

/// a·b for sizes, refused rather than wrapped.
inline Index checked_product(Index a, Index b) {
  Index product = 0;
  require(a >= 0 && b >= 0 && !__builtin_mul_overflow(a, b, &product), "size", a, " x ", b,
          " is negative or too large");
  return product;
}

/// Far above any model, and low enough that its bytes and its FLOPs can be counted in an Index.
inline void require_countable(double parameters, std::string_view operation) {
  constexpr double most = 1e17;
  require(parameters <= most, operation, "these sizes make about ", parameters,
          " parameters, and the limit is ", most);
}

/// For counts and estimates that might overflow an Index.
constexpr double as_double(Index size) { return static_cast<double>(size); }

}  // namespace switchyard
