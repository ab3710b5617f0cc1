#include <switchyard/kernels/grouped_products.hpp>
#include <switchyard/kernels/packed.hpp>

#include "support/catch.hpp"
#include "support/instruction_sets.hpp"
#include "support/values.hpp"

namespace switchyard::test {
namespace {

struct OneWeight {
  Tensor matrix;

  static void visit(auto& self, const Path& path, const auto& visitor) {
    visitor(Parameter{path.child("matrix"), Role::projection}, self.matrix);
  }
};

DType each_packed_type() { return GENERATE(DType::float32, DType::bfloat16, DType::int8); }

/// Each instruction set, with and without its dot products.
ContextOptions each_arithmetic() {
  const InstructionSet isa = each_instruction_set();
  return {.threads = 1, .instruction_set = isa, .dot_products = GENERATE(true, false)};
}

Tensor packed_copy(const Tensor& weight, DType dtype, Context& context) {
  return packed(OneWeight{weight}, dtype, context).matrix;
}

template <class X>
Matrix<RealOf<X>> times(const Tensor& weight, MatrixView<X> x, Context& context) {
  Matrix<RealOf<X>> y(x.rows, weight.rows());
  kernels::linear_forward(weight, x, y.view(), context);
  return y;
}

/// The step between the values that a token of magnitude 1 is rounded to.
double token_step(DType dtype, const Context& context) {
  if (dtype == DType::int8 && context.dot_products().int8) return 1.0 / 127;
  if (dtype == DType::int8) return 1.0 / 32767;
  return dtype == DType::bfloat16 && context.dot_products().bfloat16 ? 1.0 / 256 : 0;
}

TEST_CASE("a packed product is exact on whole numbers, at every edge of a tile, a block and a run") {
  Context context(each_arithmetic());
  const DType dtype = each_packed_type();
  const auto [outputs, depth] =
      GENERATE(Shape{1, 1}, Shape{17, 7}, Shape{65, 130}, Shape{270, 3}, Shape{33, 1031});
  // Each run and each row holds its type's largest value, so no scale rounds anything.
  const bool has_wide_tokens =
      dtype == DType::int8 && !context.dot_products().int8 && kernels::has_int16_pairs;
  const auto whole_numbers = [depth = depth, period = has_wide_tokens ? 512 : 32](
                                 Index rows, std::uint64_t seed, float largest) {
    Matrix<float> values = random_matrix<float>(rows, depth, seed, 127);
    for (Index i = 0; i < rows; ++i) {
      for (Index k = 0; k < depth; ++k) values(i, k) = k % period == 0 ? largest : std::round(values(i, k));
    }
    return values;
  };
  const Matrix<float> w = whole_numbers(outputs, 1, -127);
  const Matrix<float> x = whole_numbers(13, 2, has_wide_tokens ? 32767 : 127);
  Matrix<double> expected(13, outputs);
  for (Index i = 0; i < 13; ++i) {
    for (Index j = 0; j < outputs; ++j) {
      for (Index k = 0; k < depth; ++k) expected(i, j) += double{x(i, k)} * w(j, k);
    }
  }
  const Tensor weight = packed_copy(tensor_of(w), dtype, context);
  for (const Index rows : {1, 2, 3, 4, 5, 6, 13}) {
    // Only sums beyond 2²⁴ are rounded.
    CHECK(difference(times(weight, x.view().slice({0, rows}), context), expected.view().slice({0, rows})) <=
          (has_wide_tokens ? 8 : 0));
  }
}

TEST_CASE("a packed product is that of the converted weights, but for the tokens' rounding") {
  Context context(each_arithmetic());
  const DType dtype = each_packed_type();
  const Tensor weight = tensor_of(random_matrix<float>(70, 300, 1));
  const Matrix<float> x = random_matrix<float>(7, 300, 2);
  // Each term's error has a deviation of at most step / √12 · 1 / √3. This is five deviations of their sum.
  const double tolerance = 2e-5 + 5 * std::sqrt(300.0) * token_step(dtype, context) / 6;
  CHECK(difference(times(packed_copy(weight, dtype, context), x.view(), context),
                   times(convert(weight, dtype, context), x.view(), context)) < tolerance);
}

TEST_CASE("a token's packed product is the same in any batch and on any number of threads") {
  ContextOptions options = each_arithmetic();
  Context alone(options);
  options.threads = 3;
  Context three(options);
  const Tensor weight = packed_copy(tensor_of(random_matrix<float>(140, 270, 1)), each_packed_type(), alone);
  const Matrix<bfloat16> x = random_matrix<bfloat16>(kernels::most_forward_rows + 5, 270, 2);
  const Matrix<float> all = times(weight, x.view(), three);
  for (const Range rows : {Range{0, 1}, Range{5, 7}, Range{186, 197}})
    CHECK(difference(times(weight, x.view().slice(rows), alone), all.view().slice(rows)) == 0);
}

TEST_CASE("int8 sums do not saturate, and an outlier costs only its own run its precision") {
  Context context(each_arithmetic());
  constexpr Index depth = 2048;
  Matrix<std::int8_t> extremes(2, depth);
  std::fill_n(extremes.row(0), depth, 127);
  std::fill_n(extremes.row(1), depth, -128);
  const Tensor weight = packed_copy(Tensor::borrow(extremes.view()), DType::int8, context);
  Matrix<float> x(2, depth);
  std::fill_n(x.row(0), depth, 1);
  std::fill_n(x.row(1), depth, -1);
  CHECK(difference(times(weight, x.view(), context),
                   Values{127 * depth, -128 * depth, -127 * depth, 128 * depth}) < 0.1);

  std::fill_n(extremes.row(0), 512, 0);
  x(0, 3) = 1e6;
  const Matrix<float> y =
      times(packed_copy(Tensor::borrow(extremes.view()), DType::int8, context), x.view(), context);
  CHECK(std::abs(y(0, 0) - 127 * (depth - 512)) < 0.1);
}

TEST_CASE("a token that is not finite spoils its own packed product, and no other") {
  Context context(each_arithmetic());
  const Tensor weight = packed_copy(tensor_of(random_matrix<float>(3, 41, 1)), each_packed_type(), context);
  Matrix<float> x = random_matrix<float>(4, 41, 2);
  x(0, 40) = not_a_number;
  x(1, 0) = -std::numeric_limits<float>::infinity();
  std::fill_n(x.row(2), 41, 0);
  const Matrix<float> y = times(weight, x.view(), context);
  for (Index j = 0; j < 3; ++j)
    CHECK((std::isnan(y(0, j)) && !is_finite(y(1, j)) && y(2, j) == 0 && is_finite(y(3, j))));
}

TEST_CASE("a packed row reads as the converted one, and all else refuses it") {
  Context context;
  const DType dtype = each_packed_type();
  const Tensor plain = tensor_of(random_matrix<float>(70, 1030, 1));
  const Tensor weight = packed_copy(plain, dtype, context);
  List<float> row(1030);
  kernels::read_row(context.isa(), weight, 67, row.data());
  CHECK(difference(row, convert(plain, dtype, context).view().slice({67, 68})) == 0);
  CHECK((weight.dtype() == dtype && weight.shape() == plain.shape()));

  CHECK_THROWS_WITH(convert(weight, DType::float32, context), names("packed weights are for inference only"));
  CHECK_THROWS_WITH(times(weight, Matrix<double>(1, 1030).view(), context), names("and not double"));
  CHECK_THROWS_WITH(packed_copy(plain, DType::float16, context),
                    names("float32, bfloat16 or int8, got float16"));
}

}  // namespace
}  // namespace switchyard::test
