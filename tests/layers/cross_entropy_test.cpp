#include <cmath>

#include <switchyard/layers/cross_entropy.hpp>

#include "support/catch.hpp"
#include "support/gradient_check.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("cross-entropy is the mean over the labels that are not ignored") {
  Context context;
  const Matrix<double> logits = matrix_of<double>({{std::log(3), 0}, {not_a_number, 0}, {1000, 1000}});
  const auto mean = [&](const List<Token>& labels) {
    return cross_entropy<double>(logits, labels, context).mean();
  };
  CHECK(mean({1, ignored_label, 0}) == Approx(std::log(8) / 2));
  CHECK(mean(List<Token>(3, ignored_label)) == 0);
  CHECK_THROWS_WITH(mean({0, 2, 0}), names("label 2 is outside the vocabulary of 2"));
  CHECK_THROWS_WITH(mean({0, 0}), names("expected 3 labels, got 2"));
}

TEST_CASE("cross-entropy's gradient matches central differences") {
  Context context;
  const List<Token> labels{3, ignored_label, 0, 10};
  Matrix<double> logits = random_matrix<double>(4, 11, 1, 3);
  Matrix<double> d_logits = logits;
  cross_entropy_backward(logits, labels, cross_entropy<double>(logits, labels, context), 0.7, d_logits.view(),
                         context);
  check_gradient("the logits", logits, d_logits,
                 [&] { return 0.7 * cross_entropy<double>(logits, labels, context).mean(); });
}

}  // namespace
}  // namespace switchyard::test
