#include <switchyard/layers/norm.hpp>

#include "support/catch.hpp"
#include "support/gradient_check.hpp"
#include "support/layouts.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("the norm divides by the root mean square, and subtracts no mean") {
  Context context;
  Matrix<double> x = matrix_of<double>({{1, 3}, {not_a_number, 0}});
  NormPass<double> pass;
  norm_forward(tensor_of(matrix_of<double>({{3, 2}})), 4, x, layout_of({"x."}), x, pass, context);
  CHECK(difference(x, {1, 2, 0, 0}) < 1e-15);
}

TEST_CASE("the norm's gradients match central differences") {
  Context context;
  const TokenLayout layout = layout_of({"x.xx", std::string(70, 'x')});
  Tensor weight = tensor_of(random_matrix<double>(1, 7, 1));
  Matrix<double> x = random_matrix<double>(74, 7, 2);
  const Matrix<double> dy = random_matrix<double>(74, 7, 3);
  Matrix<double> y(74, 7);
  NormPass<double> pass;
  const auto loss = [&] {
    norm_forward(weight, 0.01, x, layout, y, pass, context);
    return inner(y, dy);
  };
  loss();
  Tensor gradient = Tensor::zeros(1, 7, DType::float64);
  Matrix<double> dx = dy;
  norm_backward(weight, pass, layout, dy, gradient, dx, context);
  check_gradient("the weight", weight.edit<double>(), gradient.values<double>(), loss);
  check_gradient("x", x, dx, loss);
}

TEST_CASE("a row whose squares overflow does not pass for zeros") {
  Context context;
  Matrix<float> x = matrix_of<float>({{1e30, 1e30}});
  NormPass<float> pass;
  norm_forward<float>(tensor_of(matrix_of<float>({{1, 1}})), 1e-6, x, {1, 1}, x, pass, context);
  CHECK_FALSE(is_finite(x(0, 0)));
}

}  // namespace
}  // namespace switchyard::test
