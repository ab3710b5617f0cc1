#include <switchyard/layers/embedding.hpp>

#include "support/catch.hpp"
#include "support/gradient_check.hpp"
#include "support/layouts.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("the embedding's gradient matches central differences, with repeated ids and padding") {
  Context context;
  const List<Token> ids{2, 0, -7, 2, 3};
  const TokenLayout layout = layout_of({"xx.", "xx"});
  Tensor table = tensor_of(random_matrix<double>(4, 5, 1));
  const Matrix<double> dy = random_matrix<double>(5, 5, 2);
  const auto loss = [&] {
    Matrix<double> y = dy;
    embedding_forward(table, ids, layout, y.view(), context);
    return inner(y, dy);
  };
  Tensor gradient = Tensor::zeros(4, 5, DType::float64);
  embedding_backward<double>(ids, layout, dy, gradient, context);
  check_gradient("the table", table.edit<double>(), gradient.values<double>(), loss);
}

}  // namespace
}  // namespace switchyard::test
