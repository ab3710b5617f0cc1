#include <switchyard/layers/attention/position_bias.hpp>

#include "support/catch.hpp"
#include "support/gradient_check.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("distances fall into T5's buckets") {
  const auto buckets = [](List<Index> offsets, bool causal) {
    for (Index& offset : offsets) offset = PositionBuckets().of(offset, causal);
    return offsets;
  };
  CHECK(buckets({-64, -32, -16, -9, -1, 0, 1, 9, 200}, false) ==
        List<Index>{14, 12, 10, 8, 1, 0, 17, 24, 31});
  CHECK(buckets({-9, -20, -200, 5}, true) == List<Index>{9, 17, 31, 0});
}

TEST_CASE("the position bias's gradient matches central differences") {
  const bool causal = GENERATE(false, true);
  const PositionBuckets buckets{8, 12};
  Tensor table = tensor_of(random_matrix<double>(8, 3, 1));
  const Matrix<double> d_bias = random_matrix<double>(3, 29, 2);
  const auto loss = [&] {
    Matrix<double> bias;
    position_bias_forward(table, buckets, causal, 15, bias);
    return inner(bias, d_bias);
  };
  Tensor gradient = Tensor::zeros(8, 3, DType::float64);
  position_bias_backward<double>(buckets, causal, d_bias, gradient);
  check_gradient("the table", table.edit<double>(), gradient.values<double>(), loss);
}

}  // namespace
}  // namespace switchyard::test
