#include <cstring>
#include <vector>

#include <switchyard/kernels/convert.hpp>
#include <switchyard/kernels/grouped_products.hpp>

#include "support/catch.hpp"
#include "support/instruction_sets.hpp"
#include "support/values.hpp"

namespace switchyard::test {
namespace {

using kernels::Write;

/// A matrix with a border on all sides, so that its view is strided and a stray access shows.
template <class T>
class Framed {
 public:
  Framed(const Matrix<T>& values, float border)
      : whole_(values.rows() + 2, values.cols() + 6), border_(border) {
    fill(whole_.view(), T(border));
    copy(values.view(), view());
  }
  MatrixView<T> view() { return whole_.view().block({1, whole_.rows() - 1}, {1, whole_.cols() - 5}); }
  [[nodiscard]] bool border_is_intact() const {
    Framed blank = *this;
    fill(blank.view(), T(border_));
    return difference(blank.whole_, Values(values_of(whole_).size(), border_)) == 0;
  }

 private:
  Matrix<T> whole_;
  float border_;
};

/// A weight as a mapped file may hold it: at an odd address, with gaps between its rows.
Tensor mapped_weight(Shape shape, DType dtype, std::uint64_t seed) {
  const Index stride = shape.cols + (seed == 5 ? 3 : 4);  // pairs of bfloat16 need an even one
  const Index scales_at = 1 + shape.rows * stride * size_of(dtype);
  const auto bytes = std::make_shared<List<std::byte>>(scales_at + 4 * shape.rows, std::byte{0xFF});
  const Matrix<float> values =
      random_matrix<float>(shape.rows, shape.cols, seed, dtype == DType::int8 ? 127 : 1);
  for (Index i = 0; i < shape.rows; ++i) {
    const float scale = static_cast<float>(1 + i % 5) / 512;
    std::memcpy(bytes->data() + scales_at + 4 * i, &scale, sizeof scale);
    with_type(dtype, [&]<class T>(std::type_identity<T>) {
      for (Index j = 0; j < shape.cols; ++j) {
        const auto stored = static_cast<T>(values(i, j));
        std::memcpy(bytes->data() + 1 + (i * stride + j) * size_of(dtype), &stored, sizeof stored);
      }
    });
  }
  const std::byte* scales = dtype == DType::int8 ? bytes->data() + scales_at : nullptr;
  return Tensor::shared({bytes->data() + 1, dtype, shape.rows, shape.cols, stride, scales}, bytes);
}

/// c += a · b, the plain way.
void add_plain_product(const kernels::Operand& a, const kernels::Operand& b, MatrixView<double> c) {
  const auto dense = [](const kernels::Operand& m) {
    Matrix<double> out(m.rows(), m.cols());
    for (Index i = 0; i < m.rows(); ++i) {
      for (Index j = 0; j < m.cols(); ++j) out(i, j) = m.is_transposed ? m.stored(j, i) : m.stored(i, j);
    }
    return out;
  };
  const Matrix<double> left = dense(a);
  const Matrix<double> right = dense(b);
  for (Index i = 0; i < c.rows; ++i) {
    double* sums = c.row(i);
    for (Index k = 0; k < left.cols(); ++k) {
      const double value = left(i, k);
      const double* row = right.row(k);
      for (Index j = 0; j < c.cols; ++j) sums[j] += value * row[j];
    }
  }
}

template <class T>
Matrix<double> in_double(const Matrix<T>& matrix) {
  const Values values = values_of(matrix);
  Matrix<double> out(matrix.rows(), matrix.cols());
  copy(as_matrix(values, out.rows(), out.cols()), out.view());
  return out;
}

/// Relative to the largest result. bfloat16 is summed in float and rounded once.
template <class T>
constexpr double product_tolerance = std::same_as<T, double>  ? 1e-14
                                     : std::same_as<T, float> ? 4e-6
                                                              : 0x1p-8 + 4e-6;

struct Problem {
  List<Index> group_rows;
  Index width;
  Index depth;

  [[nodiscard]] List<Index> offsets() const {
    List<Index> sums{0};
    for (const Index rows : group_rows) sums.push_back(sums.back() + rows);
    return sums;
  }
};

/// Sizes on both sides of each tile, block and change of method.
const List<Problem>& problems() {
  static const List<Index> every_tile{0, 1, 2, 3, 4, 5, 6, 0, 7, 8, 9, 10, 11, 12, 13, 0};
  static const List<Problem> all{{every_tile, 1, 1},   {every_tile, 19, 7}, {every_tile, 7, 191},
                                 {every_tile, 5, 192}, {{32, 33}, 67, 33},  {{96, 0, 97}, 13, 257},
                                 {{289, 2}, 17, 197},  {{3, 14}, 66, 768},  {{1, 97}, 6, 769},
                                 {{2, 96}, 5, 1555},   {{5, 40}, 1031, 9},  {{4}, 515, 300},
                                 {{0, 0}, 4, 4},       {{577}, 3, 5},       {every_tile, 19, 8},
                                 {{33, 290}, 18, 530}, {{2, 97}, 9, 1600}};
  return all;
}

TEST_CASE("tasks that are dealt out in runs are each done once, and the lowest one's error wins") {
  ContextOptions options{.threads = GENERATE(1, 2, 5)};
  if (GENERATE(false, true)) {
    options.parallel_for = [](Index count, FunctionRef<void(Index)> body) {
      for (Index i = count - 1; i >= 0; --i) body(i);
    };
  }
  Context context(options);
  for (const Index tasks : {0, 1, 3, 5, 1000}) {
    List<int> done(tasks);
    kernels::detail::for_each_in_runs(
        tasks, [&](Index task, Index) { ++std::atomic_ref(done[task]); }, context);
    CHECK(std::ranges::count(done, 1) == tasks);
  }
  const auto fails_from_30 = [](Index task, Index) { require(task < 30, "test", "task ", task, " fails"); };
  CHECK_THROWS_WITH(kernels::detail::for_each_in_runs(100, fails_from_30, context), names("task 30 fails"));
}

TEST_CASE("bfloat16's own instructions round float operands, in any orientation and at odd sizes") {
  Context context({.threads = 1, .instruction_set = each_instruction_set()});
  const auto [rows, cols] = GENERATE(Shape{1, 1}, Shape{7, 67}, Shape{40, 130});
  const Index depth = GENERATE(1, 33, 200, 531);
  const bool turns_a = GENERATE(false, true);
  const bool turns_b = GENERATE(false, true);
  const bool b_is_float = GENERATE(false, true);
  Framed<float> a(random_matrix<float>(turns_a ? depth : rows, turns_a ? rows : depth, 1), not_a_number);
  const Shape of_b = turns_b ? Shape{cols, depth} : Shape{depth, cols};
  const Tensor b = mapped_weight(of_b, b_is_float ? DType::float32 : DType::bfloat16, 5);
  const auto as_multiplied = [&](const TensorView& values) {
    return convert(Tensor::shared(values, nullptr),
                   context.dot_products().bfloat16 ? DType::bfloat16 : DType::float32, context);
  };
  Matrix<double> expected(rows, cols);
  add_plain_product({as_multiplied(TensorView::of(a.view())).view(), turns_a},
                    {as_multiplied(b.view()).view(), turns_b}, expected.view());

  Scratch scratch = context.scratch();
  kernels::Multiplier<float, bfloat16> multiply(context, scratch);
  if (b_is_float) multiply.round_both_operands();
  Matrix<float> c(rows, cols);
  multiply({TensorView::of(a.view()), turns_a}, {b.view(), turns_b}, c.view(), Write::replace, 0);
  CHECK(difference(c, expected) < 4e-5);
}

enum class Direction : std::uint8_t { forward, input_gradient };

template <class T>
void check_times_weights(Direction direction, const Problem& problem, DType stored, Write write,
                         Context& context) {
  const bool is_forward = direction == Direction::forward;
  CAPTURE(name_of(context.isa()), name_of(stored), is_forward, write, problem.group_rows, problem.width,
          problem.depth);
  const List<Index> offsets = problem.offsets();
  Framed<T> a(random_matrix<T>(offsets.back(), problem.depth, 1), not_a_number);
  const Matrix<T> start = random_matrix<T>(offsets.back(), problem.width, 2);
  Framed<T> c(start, 7);
  Matrix<double> expected = in_double(start);
  if (write == Write::replace) {
    fill(c.view(), T(not_a_number));
    fill(expected.view(), 0);
  }

  List<Tensor> weights;
  for (Index g = 0; g < problem.group_rows.size(); ++g) {
    const Shape shape =
        is_forward ? Shape{problem.width, problem.depth} : Shape{problem.depth, problem.width};
    const Range rows = kernels::rows_of(offsets, g);
    // An idle group's weight has no values, so touching it would throw.
    weights.push_back(rows.size() == 0 ? Tensor::declared(shape.rows, shape.cols)
                                       : mapped_weight(shape, stored, 3 + static_cast<std::uint64_t>(g)));
    if (rows.size() == 0) continue;
    add_plain_product(kernels::as_is(a.view().slice(rows)), {weights[g].view(), is_forward},
                      expected.view().slice(rows));
  }
  const auto weight_of = [&](Index g) -> const Tensor& { return weights[g]; };
  if (is_forward) {
    kernels::grouped_forward(a.view(), offsets, weight_of, c.view(), context, write);
  } else {
    kernels::grouped_input_gradient(a.view(), offsets, weight_of, c.view(), context, write);
  }
  CHECK(difference(c.view(), expected) <= product_tolerance<T> * magnitude(expected));
  CHECK(c.border_is_intact());
}

TEMPLATE_TEST_CASE("the forward and input-gradient products match plain sums", "", float, bfloat16, double) {
  Context context({.threads = 2, .instruction_set = each_instruction_set()});
  const Direction direction = GENERATE(Direction::forward, Direction::input_gradient);
  for (const DType stored : {DType::float32, DType::bfloat16, DType::float16, DType::float64, DType::int8}) {
    for (const Problem& problem : problems()) {
      check_times_weights<TestType>(direction, problem, stored, Write::replace, context);
      check_times_weights<TestType>(direction, problem, stored, Write::add, context);
    }
  }
}

TEMPLATE_TEST_CASE("the weight gradient matches plain sums, and adds up", "", float, bfloat16, double) {
  using Real = RealOf<TestType>;
  Context context({.threads = 2, .instruction_set = each_instruction_set()});
  for (const Problem& problem : problems()) {
    CAPTURE(name_of(context.isa()), problem.group_rows, problem.width, problem.depth);
    const List<Index> offsets = problem.offsets();
    Framed<TestType> dy(random_matrix<TestType>(offsets.back(), problem.width, 1), not_a_number);
    Framed<TestType> x(random_matrix<TestType>(offsets.back(), problem.depth, 2), not_a_number);
    List<Tensor> gradients(problem.group_rows.size(),
                           Tensor::zeros(problem.width, problem.depth, dtype_of<Real>()));
    List<Matrix<double>> expected(gradients.size(), Matrix<double>(problem.width, problem.depth));
    for (int call = 0; call < 2; ++call) {
      kernels::grouped_weight_gradient(
          dy.view(), x.view(), offsets, [&](Index g) -> Tensor& { return gradients[g]; }, context);
      for (Index g = 0; g < gradients.size(); ++g) {
        const Range rows = kernels::rows_of(offsets, g);
        add_plain_product(kernels::transposed(dy.view().slice(rows)), kernels::as_is(x.view().slice(rows)),
                          expected[g]);
        CHECK(difference(gradients[g], expected[g]) <= product_tolerance<Real> * magnitude(expected[g]));
        CHECK(gradients[g].is_known_zero() == (rows.size() == 0));
      }
    }
  }
}

TEMPLATE_TEST_CASE("a product's bits depend neither on the threads nor on the rows beside it", "", float,
                   bfloat16) {
  const InstructionSet isa = each_instruction_set();
  const Index depth = GENERATE(40, 300, 1600);
  const Tensor weight =
      mapped_weight({202, depth}, GENERATE(DType::float32, DType::bfloat16, DType::int8), 1);
  const Matrix<TestType> x = random_matrix<TestType>(300, depth, 2);
  const Matrix<TestType> dy = random_matrix<TestType>(300, 202, 3);
  struct Results {
    Matrix<TestType> y;
    Matrix<TestType> dx;
    Tensor dw;
  };
  const auto run = [&](Range rows, Index threads) {
    Context context({.threads = threads, .instruction_set = isa});
    Results out{{rows.size(), 202}, {rows.size(), depth}, Tensor::zeros(202, depth)};
    kernels::linear_forward(weight, x.view().slice(rows), out.y.view(), context);
    kernels::linear_backward(weight, x.view().slice(rows), dy.view().slice(rows), out.dw, out.dx.view(),
                             context);
    return out;
  };
  const Results all = run({0, 300}, 1);
  const Results threaded = run({0, 300}, 5);
  CHECK(difference(threaded.y, all.y) == 0);
  CHECK(difference(threaded.dx, all.dx) == 0);
  CHECK(difference(threaded.dw, all.dw) == 0);
  for (const Range rows : {Range{17, 18}, Range{100, 114}}) {
    const Results few = run(rows, 2);
    CHECK(difference(few.y, all.y.view().slice(rows)) == 0);
    CHECK(difference(few.dx, all.dx.view().slice(rows)) == 0);
  }
}

TEST_CASE("all three products use the processor's bfloat16 instruction, which takes a subnormal for zero") {
  Context context({.instruction_set = each_instruction_set(), .dot_products = GENERATE(true, false)});
  const Index width = GENERATE(2, 192);
  Matrix<bfloat16> tiny(width, width);
  fill(tiny.view(), std::bit_cast<bfloat16>(std::uint16_t{1}));
  Matrix<bfloat16> huge = tiny;
  fill(huge.view(), bfloat16(0x1p100F));
  Matrix<bfloat16> y = tiny;
  Matrix<bfloat16> dx = tiny;
  Tensor dw = Tensor::zeros(width, width);
  kernels::linear_forward(tensor_of(huge), tiny.view(), y.view(), context);
  kernels::linear_backward(tensor_of(huge), huge.view(), tiny.view(), dw, dx.view(), context);
  for (const double largest : {magnitude(y), magnitude(dx), magnitude(dw)})
    CHECK(largest == (context.dot_products().bfloat16 ? 0 : as_double(width) * 0x1p-33));
}

TEST_CASE("the epilogue meets each result once, after it is finished") {
  Context context({.threads = 3});
  const Tensor weight = tensor_of(random_matrix<float>(1100, 20, 1));
  const Matrix<float> x = random_matrix<float>(400, 20, 2);
  Matrix<float> y(400, 1100);
  Matrix<float> seen(400, 1100);
  kernels::grouped_forward(
      x.view(), List<Index>{0, 350, 350, 400}, [&](Index) -> const Tensor& { return weight; }, y.view(),
      context, Write::replace,
      [&](Range rows, Range cols) {
        for (Index i = rows.begin; i < rows.end; ++i)
          kernels::add_row(context.isa(), &y(i, cols.begin), &seen(i, cols.begin), cols.size());
      });
  CHECK(magnitude(y) > 1);
  CHECK(difference(seen, y) == 0);
}

TEST_CASE("grouped products refuse offsets and shapes that do not fit") {
  Context context;
  const Tensor weight = Tensor::zeros(3, 2);
  const auto run = [&](const List<Index>& offsets, Shape result) {
    Matrix<float> x(4, 2);
    Matrix<float> y(result.rows, result.cols);
    kernels::grouped_forward(
        x.view(), offsets, [&](Index) -> const Tensor& { return weight; }, y.view(), context);
  };
  CHECK_THROWS_WITH(run({0, 3}, {4, 3}), names("offsets must rise from 0 to the number of rows, 4"));
  CHECK_THROWS_WITH(run({0, 5, 4}, {4, 3}), names("offsets must rise"));
  CHECK_THROWS_WITH(run({0, 4}, {5, 3}), names("two matrices of 4 rows, got one of 5"));
  CHECK_THROWS_WITH(run({0, 4}, {4, 6}), names("a weight of shape [6, 2], got [3, 2]"));
}

TEST_CASE("gradients too large for the cache are the same as those that are added to") {
  const Index cols = GENERATE(512, 528, 531);  // whole tiles, a ragged tile, and rows that are not aligned
  const Problem problem{{1, 0, 7, 2, 1, 3, 1, 2, 1, 1, 5, 300}, 1024, cols};
  const List<Index> offsets = problem.offsets();
  const Matrix<float> dy = random_matrix<float>(offsets.back(), problem.width, 1);
  const Matrix<float> x = random_matrix<float>(offsets.back(), cols, 2);
  Context context({.instruction_set = each_instruction_set()});
  const auto gradients = [&](bool is_fresh) {
    List<Tensor> all(problem.group_rows.size(), Tensor::zeros(problem.width, cols));
    for (Tensor& gradient : all) {
      if (!is_fresh) fill(gradient.edit<float>(), 0);
    }
    kernels::grouped_weight_gradient(
        dy.view(), x.view(), offsets, [&](Index g) -> Tensor& { return all[g]; }, context);
    return all;
  };
  const List<Tensor> streamed = gradients(true);
  const List<Tensor> added = gradients(false);
  for (Index g = 0; g < added.size(); ++g) {
    const float* expected = added[g].values<float>().data;
    CHECK(std::equal(expected, expected + added[g].size(), streamed[g].values<float>().data));
  }
  CHECK(streamed[10](1023, cols - 1) != 0);
}

}  // namespace
}  // namespace switchyard::test
