#include <switchyard/layers/head_loss.hpp>

#include "support/catch.hpp"
#include "support/gradient_check.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("the head's loss and gradients are the same for any number of logits at a time") {
  const Index most_logits = GENERATE(1, 14, 1000);
  Tensor head = tensor_of(random_matrix<double>(7, 3, 1));
  Matrix<double> states = random_matrix<double>(6, 3, 2);
  const List<Token> labels{ignored_label, 6, 0, ignored_label, 3, ignored_label};
  Context context;
  Tensor d_head = Tensor::zeros(7, 3, DType::float64);
  Matrix<double> d_states = states;
  const HeadGradient<double> gradient{0.5, d_head, d_states};
  const CrossEntropy found = head_loss<double>(head, states, labels, context, &gradient, most_logits);

  const auto loss = [&] {
    Matrix<double> logits(6, 7);
    kernels::linear_forward(head, states.view(), logits.view(), context);
    return 0.5 * cross_entropy<double>(logits, labels, context).mean();
  };
  CHECK(found.labels == 3);
  CHECK(0.5 * found.mean() == Approx(loss()).epsilon(1e-12));
  check_gradient("the head", head.edit<double>(), d_head.values<double>(), loss);
  check_gradient("the states", states, d_states, loss);
}

}  // namespace
}  // namespace switchyard::test
