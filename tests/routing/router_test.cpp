#include <switchyard/routing/router.hpp>

#include "support/catch.hpp"
#include "support/gradient_check.hpp"
#include "support/layouts.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("the router's gradients match central differences") {
  Context context;
  const TokenLayout layout = layout_of({"xx.x", ".xx"});
  auto weights = random_weights<double>(RouterWeights::declare(5, 3, true), 1);
  Matrix<double> x = random_matrix<double>(7, 5, 2);
  const Matrix<double> dp = random_matrix<double>(7, 3, 3);
  RouterPass<double> pass;
  const auto loss = [&] {
    router_forward<double>(weights, x, layout, 0.3, training(1, 0), pass, context);
    double sum = inner(pass.probabilities, dp);
    for (const double logsumexp : pass.logsumexp) sum += 0.5 * logsumexp;
    return sum;
  };
  loss();
  auto gradients = with_zeros(RouterWeights::declare(5, 3, true), DType::float64);
  Matrix<double> dx(7, 5);
  Matrix<double> d_probabilities = dp;
  Values d_logsumexp(7, 0.5);
  router_backward(weights, pass, layout, {d_probabilities, d_logsumexp.data()}, gradients, dx.view(),
                  context);
  check_parameter_gradients(weights, gradients, loss);
  check_gradient("x", x, dx, loss);
}

TEST_CASE("jitter stays within its bounds, changes with the step, and is off in evaluation") {
  Context context;
  Matrix<double> ones(4, 100);
  fill(ones.view(), 1);
  const auto input = [&](const Mode& mode) {
    RouterPass<double> pass;
    router_forward<double>({Tensor::zeros(2, 100)}, ones, {1, 4}, 0.01, mode, pass, context);
    return pass.input;
  };
  CHECK(difference(input(evaluation), ones) == 0);
  CHECK(difference(input(training(1, 0)), ones) == Approx(0.0099).margin(0.0001));
  CHECK(difference(input(training(1, 0)), input(training(1, 0))) == 0);
  CHECK(difference(input(training(1, 0)), input(training(1, 1))) > 0.01);
}

TEST_CASE("a real token whose logits are not finite is named") {
  Context context;
  Matrix<double> x(6, 2);
  x(5, 0) = GENERATE(double{not_a_number}, std::numeric_limits<double>::infinity());
  RouterPass<double> pass;
  CHECK_THROWS_WITH(router_forward<double>({Tensor::zeros(2, 2)}, x, {2, 3}, 0, evaluation, pass, context),
                    names("token 2 of sequence 1 are not finite"));
}

TEST_CASE("the all-bfloat16 router loses a difference that the float32 one keeps") {
  Context context;
  const RouterWeights weights{tensor_of(matrix_of<float>({{1}, {1.001}, {0.3}}))};
  const Matrix<bfloat16> x = matrix_of<bfloat16>({{1}});
  RouterPass<float> pass;
  router_forward<bfloat16>(weights, x, {1, 1}, 0, evaluation, pass, context);
  CHECK(pass.probabilities(0, 1) > pass.probabilities(0, 0));
  router_forward<bfloat16>(weights, x, {1, 1}, 0, evaluation, pass, context, true);
  CHECK(values_of(pass.logits) == Values{1, 1, 0.30078125});
  CHECK(values_of(pass.probabilities) == Values{0.400390625, 0.400390625, 0.19921875});
}

}  // namespace
}  // namespace switchyard::test
