#include <cfenv>

#include <switchyard/kernels/grouped_products.hpp>
#include <switchyard/kernels/matmul/pair_kernel.hpp>
#include <switchyard/kernels/packed.hpp>

#include "kernels/packed_products.hpp"

namespace switchyard::test {
namespace {

/// The values that a packed copy should hold. int4 has no plain form, and its rounding has a test of its own.
Tensor rounded(const Tensor& weight, DType dtype, Context& context) {
  return dtype == DType::int4 ? convert(packed_copy(weight, dtype, context), DType::float32, context)
                              : convert(weight, dtype, context);
}

/// The step between the values that a token of magnitude 1 is rounded to.
double token_step(DType dtype, const Context& context) {
  if (dtype == DType::int4 || (dtype == DType::int8 && context.dot_products().int8)) return 1.0 / 127;
  if (dtype == DType::int8) return 1.0 / 32767;
  return dtype == DType::bfloat16 && context.dot_products().bfloat16 ? 1.0 / 256 : 0;
}

TEST_CASE("a packed product is exact on whole numbers, at every edge of a tile, a block and a run") {
  Context context(each_arithmetic());
  const DType dtype = each_packed_type();
  const auto [outputs, depth] =
      GENERATE(Shape{1, 1}, Shape{17, 7}, Shape{65, 130}, Shape{270, 3}, Shape{33, 1031}, Shape{64, 1100});
  // Each run and each row holds its type's largest value, so no scale rounds anything.
  const bool has_wide_tokens =
      dtype == DType::int8 && !context.dot_products().int8 && kernels::has_int16_pairs;
  const auto whole_numbers = [depth = depth, period = has_wide_tokens ? 512 : 32](
                                 Index rows, std::uint64_t seed, float largest) {
    Matrix<float> values = random_matrix<float>(rows, depth, seed, largest == -8 ? 7 : 127);
    for (Index i = 0; i < rows; ++i) {
      for (Index k = 0; k < depth; ++k) values(i, k) = k % period == 0 ? largest : std::round(values(i, k));
    }
    return values;
  };
  const Matrix<float> w = whole_numbers(outputs, 1, dtype == DType::int4 ? -8 : -127);
  const Matrix<float> x = whole_numbers(13, 2, has_wide_tokens ? 32767 : 127);
  Matrix<double> expected(13, outputs);
  for (Index i = 0; i < 13; ++i) {
    for (Index j = 0; j < outputs; ++j) {
      for (Index k = 0; k < depth; ++k) expected(i, j) += double{x(i, k)} * w(j, k);
    }
  }
  const Tensor weight = packed_copy(tensor_of(w), dtype, context);
  for (const Index rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13}) {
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
                   times(rounded(weight, dtype, context), x.view(), context)) < tolerance);
}

/// Any shape, with rows whose sizes lie up to 2⁴⁰ apart, and some outliers.
Matrix<float> uneven_matrix(Index rows, Index cols, std::uint64_t seed) {
  Matrix<float> values = random_matrix<float>(rows, cols, seed);
  for (Index i = 0; i < rows; ++i) {
    const RandomStream draw = RandomStream(seed).at(i);
    const auto exponent = static_cast<int>(draw.below(41, cols) - 20);
    for (Index k = 0; k < cols; ++k)
      values(i, k) = std::ldexp(values(i, k), exponent + (draw.below(100, k) == 0 ? 6 : 0));
  }
  return values;
}

double largest_in_row(const auto& values, Index row, Range across) {
  double largest = 0;
  for (Index k = across.begin; k < across.end; ++k)
    largest = std::max<double>(largest, std::abs(values(row, k)));
  return largest;
}

TEST_CASE("any weight is rounded to within its type's step, and packing it again changes nothing") {
  Context context({.instruction_set = each_instruction_set()});
  const DType dtype = each_packed_type();
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    CAPTURE(seed, name_of(dtype));
    const Matrix<float> w =
        uneven_matrix(1 + RandomStream(seed).below(90, 0), 1 + RandomStream(seed).below(700, 1), seed);
    const Tensor once = packed_copy(tensor_of(w), dtype, context);
    const Tensor got = convert(once, DType::float32, context);
    Index beyond = 0;
    for (Index i = 0; i < w.rows(); ++i) {
      const double int8_step = largest_in_row(w, i, {0, w.cols()}) / 127;
      for (Index k = 0; k < w.cols(); ++k) {
        // An int4 group may clip an extreme value by a step, where that suits the others.
        const double allowed = dtype == DType::int4
                                   ? largest_in_row(w, i, run_from(k / 32 * 32, 32, w.cols())) / 6
                               : dtype == DType::int8     ? 0.5001 * int8_step
                               : dtype == DType::bfloat16 ? std::abs(w(i, k)) / 256
                                                          : 0;
        beyond += std::abs(got(i, k) - w(i, k)) <= allowed ? 0 : 1;
      }
    }
    CHECK(beyond == 0);
    CHECK(difference(convert(packed_copy(once, dtype, context), DType::float32, context).view(),
                     got.view()) == 0);
  }
}

TEST_CASE("a packed product of any shape is off by no more than its tokens' rounding") {
  Context context(each_arithmetic());
  const DType dtype = each_packed_type();
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    CAPTURE(seed, name_of(dtype));
    const RandomStream draw(seed);
    const Index depth = 1 + draw.below(700, 0);
    const Matrix<float> x = uneven_matrix(1 + draw.below(14, 1), depth, seed + 100);
    const Tensor weight =
        packed_copy(tensor_of(uneven_matrix(1 + draw.below(280, 2), depth, seed)), dtype, context);
    const Tensor plain = convert(weight, DType::float32, context);
    const MatrixView<const float> w = plain.values<float>();
    const Matrix<float> y = times(weight, x.view(), context);
    Index beyond = 0;
    for (Index i = 0; i < y.rows(); ++i) {
      const double token_error = (1e-5 + token_step(dtype, context)) * largest_in_row(x, i, {0, depth});
      for (Index j = 0; j < y.cols(); ++j) {
        double exact = 0;
        double squares = 0;
        for (Index k = 0; k < depth; ++k) {
          exact += double{x(i, k)} * w(j, k);
          squares += double{w(j, k)} * w(j, k);
        }
        // The errors are independent, and at most half a step each: this is about seven deviations of their
        // sum.
        beyond += std::abs(y(i, j) - exact) <= 2 * token_error * std::sqrt(squares) ? 0 : 1;
      }
    }
    CHECK(beyond == 0);
  }
}

TEST_CASE("a token's packed product is the same in any batch and on any number of threads") {
  ContextOptions options = each_arithmetic();
  Context alone(options);
  options.threads = 3;
  Context three(options);
  const Tensor weight = packed_copy(tensor_of(random_matrix<float>(140, 270, 1)), each_packed_type(), alone);
  const Matrix<bfloat16> x = random_matrix<bfloat16>(kernels::most_forward_rows + 5, 270, 2);
  const Matrix<float> all = times(weight, x.view(), three);
  for (const Range rows : {Range{0, 1}, Range{5, 7}, Range{20, 26}, Range{186, 197}})
    CHECK(difference(times(weight, x.view().slice(rows), alone), all.view().slice(rows)) == 0);
}

TEST_CASE("a few tokens on a large weight, which have tiles of their own, get the result of any batch") {
  Context context(each_arithmetic());
  const Tensor weight =
      packed_copy(tensor_of(random_matrix<float>(250, 1061, 1)), each_packed_type(), context);
  const Matrix<float> x = random_matrix<float>(35, 1061, 2);
  const Matrix<float> all = times(weight, x.view(), context);
  for (Index rows = 1; rows < x.rows(); ++rows)
    CHECK(difference(times(weight, x.view().slice({0, rows}), context), all.view().slice({0, rows})) == 0);
}

TEST_CASE("a stream that is fetched across pages gets each line once, and before it is read") {
  using kernels::line_bytes, kernels::StreamAhead;
  const StreamAhead stream = GENERATE(StreamAhead{}, StreamAhead::across_pages());
  const std::uintptr_t start = GENERATE(0U, 5 * 64U, 30'016U);
  constexpr std::uintptr_t window = StreamAhead::window;
  List<int> fetched(10 * window / line_bytes);
  for (std::uintptr_t here = start; here < 8 * window; here += line_bytes) {
    const std::uintptr_t wanted = stream.wanted_at(here);
    REQUIRE(wanted >= here + 16 * line_bytes);
    ++fetched[static_cast<Index>(wanted / line_bytes)];
  }
  CHECK(std::all_of(&fetched[2 * window / line_bytes], &fetched[8 * window / line_bytes],
                    [](int count) { return count == 1; }));
}

TEST_CASE("int8 weights that are read in place give the product of their packed copy") {
  ContextOptions options = each_arithmetic();
  options.threads = 2;
  Context context(options);
  const auto [outputs, depth] = GENERATE(Shape{1, 1}, Shape{17, 7}, Shape{128, 130}, Shape{333, 1031});
  const Tensor weight = quantize(tensor_of(uneven_matrix(outputs, depth, 1)), context);
  const Tensor copy = packed_copy(weight, DType::int8, context);
  const Matrix<float> x = uneven_matrix(13, depth, 2);
  for (const Index rows : {1, 2, 9, 13}) {
    const auto some = x.view().slice({0, rows});
    CHECK(difference(times(weight, some, context), times(copy, some, context)) == 0);
  }
  // A process's share of a weight has gaps between its rows.
  const Range across{depth / 3, depth};
  const Tensor share = Tensor::shared(weight, {outputs / 2, outputs}, across);
  CHECK(difference(
            times(share, x.view().block({0, 13}, across), context),
            times(packed_copy(share, DType::int8, context), x.view().block({0, 13}, across), context)) == 0);
}

TEMPLATE_TEST_CASE("bfloat16 weights in place round the tokens once they are asked to", "", float, bfloat16) {
  Context context(each_arithmetic());
  const auto [outputs, depth] = GENERATE(Shape{3, 2}, Shape{1100, 70}, Shape{50, 1602});
  const Tensor plain = convert(tensor_of(random_matrix<float>(outputs, depth, 1)), DType::bfloat16, context);
  const Tensor weight = kernels::rounding_tokens(plain);
  const Matrix<float> x = random_matrix<float>(7, depth, 2);
  const Matrix<float> expected = times(packed_copy(plain, DType::bfloat16, context), x.view(), context);
  Matrix<TestType> y(x.rows(), outputs);
  kernels::linear_forward(weight, x.view(), y.view(), context);
  CHECK(difference(y, expected) < (std::same_as<TestType, float> ? 4e-6 : 0x1p-8) * magnitude(expected));
}

TEST_CASE("a share of such a weight may have an odd width") {
  Context context(each_arithmetic());
  const Range across = GENERATE(Range{0, 35}, Range{35, 70}, Range{3, 9});
  const Tensor plain = convert(tensor_of(random_matrix<float>(20, 70, 1)), DType::bfloat16, context);
  const Matrix<float> x = random_matrix<float>(7, across.size(), 2);
  const Matrix<float> expected = times(Tensor::shared(plain, {0, 20}, across), x.view(), context);
  const Tensor share = Tensor::shared(kernels::rounding_tokens(plain), {0, 20}, across);
  CHECK(difference(times(share, x.view(), context), expected) < 0x1p-8 * magnitude(expected));
}

TEST_CASE("a router's product rounds no token, even on int8 weights") {
  Context context(each_arithmetic());
  const Tensor weight = quantize(tensor_of(random_matrix<float>(5, 200, 1)), context);
  const Matrix<float> x = random_matrix<float>(7, 200, 2);
  Matrix<float> y(7, 5);
  kernels::full_precision_forward(weight, x.view(), y.view(), context);
  CHECK(difference(y, times(convert(weight, DType::float32, context), x.view(), context)) < 1e-5);
}

TEST_CASE("borrowed int8 weights are multiplied where they lie") {
  Context context(each_arithmetic());
  Matrix<std::int8_t> values(2, 3);
  std::ranges::copy(std::array<std::int8_t, 6>{1, 2, 3, -128, 0, 127}, values.row(0));
  const std::array scales{0.5F, 2.0F};
  const Tensor weight = borrow_int8(values.view(), scales);
  Matrix<float> x(1, 3);
  fill(x.view(), 4);
  CHECK(difference(times(weight, x.view(), context), Values{12, -8}) < 1e-4);
  values(0, 0) = 11;
  CHECK(difference(times(weight, x.view(), context), Values{32, -8}) < 1e-4);
  CHECK_THROWS_WITH(borrow_int8(values.view(), std::span(scales).first(1)),
                    names("a scale for each of 2 rows"));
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

TEST_CASE("a token's largest value keeps its sign under any rounding mode") {
  ContextOptions options = each_arithmetic();
  options.threads = 1;
  Context context(options);
  Matrix<float> w(1, 32);
  Matrix<float> x(64, 32);
  w(0, 0) = 1;
  for (Index i = 0; i < x.rows(); ++i) x(i, 0) = static_cast<float>(i + 1);
  const Tensor weight = packed_copy(Tensor::borrow(w.view()), GENERATE(DType::int8, DType::int4), context);
  std::fesetround(GENERATE(FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO));
  const Matrix<float> y = times(weight, x.view(), context);
  std::fesetround(FE_TONEAREST);
  for (Index i = 0; i < x.rows(); ++i) CHECK(y(i, 0) == Approx(x(i, 0)).epsilon(0.02));
}

TEST_CASE("int4 sums do not saturate") {
  Context context(each_arithmetic());
  constexpr Index depth = 2048;
  Matrix<float> w(2, depth);
  Matrix<float> x(2, depth);
  for (Index k = 0; k < depth; ++k) {
    w(0, k) = -8;
    w(1, k) = k % 32 == 0 ? -8 : 7;
    x(0, k) = 127;
    x(1, k) = -127;
  }
  constexpr double mixed = 127.0 * (31 * 7 - 8) * depth / 32;
  CHECK(difference(times(packed_copy(tensor_of(w), DType::int4, context), x.view(), context),
                   Values{-8 * 127 * depth, mixed, 8 * 127 * depth, -mixed}) == 0);
}

TEST_CASE("int4 rounds each group better than a scale from its extreme value would") {
  Context context({.instruction_set = each_instruction_set()});
  Matrix<float> w = random_matrix<float>(20, 96, 1);
  for (Index i = 0; i < 20; ++i) {
    for (Index k = 0; k < 96; ++k) w(i, k) *= std::abs(w(i, k)) * (k < 32 ? 1e-20F : k < 64 ? 1e20F : 1);
  }
  const Tensor got = rounded(tensor_of(w), DType::int4, context);
  for (const Index first : {0, 32, 64}) {
    double error = 0;
    double plain_error = 0;
    for (Index i = 0; i < 20; ++i) {
      const double step = *std::ranges::max_element(&w(i, first), &w(i, first) + 32, {}, [](float v) {
        return std::abs(v);
      }) / -8;
      for (Index k = first; k < first + 32; ++k) {
        error += std::pow(got(i, k) - w(i, k), 2);
        plain_error += std::pow(std::min(std::round(w(i, k) / step), 7.0) * step - w(i, k), 2);
      }
    }
    CHECK(error < 0.97 * plain_error);
  }
  CHECK(difference(rounded(Tensor::zeros(1, 2), DType::int4, context).view(), Values{0, 0}) == 0);
  w(3, 70) = not_a_number;
  CHECK_THROWS_WITH(packed_copy(tensor_of(w), DType::int4, context),
                    names("matrix: quantize: weights must be finite"));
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

TEST_CASE("a packed weight reads and unpacks as the converted one, and has no view") {
  Context context;
  const DType dtype = each_packed_type();
  const Tensor plain = tensor_of(random_matrix<float>(70, 1030, 1));
  const Tensor weight = packed_copy(plain, dtype, context);
  List<float> row(1030);
  kernels::read_row(context.isa(), weight, 67, row.data());
  CHECK(difference(row, rounded(plain, dtype, context).view().slice({67, 68})) == 0);
  CHECK(difference(unpacked(OneWeight{weight}, context).matrix.view(),
                   rounded(plain, dtype, context).view()) == 0);
  CHECK((weight.dtype() == dtype && weight.shape() == plain.shape()));

  CHECK_THROWS_WITH(weight.view(), names("packed weights are for inference only"));
  CHECK_THROWS_WITH(times(weight, Matrix<double>(1, 1030).view(), context), names("and not double"));
  CHECK_THROWS_WITH(packed_copy(plain, DType::float16, context),
                    names("float32, bfloat16, int8 or int4, got float16"));
  CHECK_THROWS_WITH(convert(plain, DType::int4, context), names("exist only packed"));
}

}  // namespace
}  // namespace switchyard::test
