// A host may turn round the default layouts of both libraries, so this is a program of its own.
#define XTENSOR_DEFAULT_LAYOUT ::xt::layout_type::column_major
#define XTENSOR_DEFAULT_TRAVERSAL ::xt::layout_type::column_major
#define EIGEN_DEFAULT_TO_ROW_MAJOR

#include <switchyard/layers/switch_layer.hpp>
#include <switchyard/models/t5_block.hpp>

#include "support/catch.hpp"

namespace switchyard::test {
namespace {

constexpr Index batch = 2;
constexpr Index length = 3;
constexpr Index width = 4;

xt::xtensor<float, 3> as_xtensor(const Eigen::MatrixXf& rows) {
  auto tokens = xt::xtensor<float, 3>::from_shape({batch, length, width});
  for (Index i = 0; i < rows.rows(); ++i) {
    for (Index j = 0; j < width; ++j) tokens(i / length, i % length, j) = rows(i, j);
  }
  return tokens;
}

TEST_CASE("xtensor and Eigen data give the same results under any default layout") {
  const Eigen::MatrixXf x = Eigen::MatrixXf::Random(batch * length, width);
  const Eigen::MatrixXf dy = Eigen::MatrixXf::Random(batch * length, width);
  const CallOptions on_xtensor{.mask = xt::xtensor<int, 2>{{1, 1, 0}, {1, 1, 1}}};
  const CallOptions on_eigen{.mask = std::vector{1, 1, 0, 1, 1, 1}, .length = length};

  const SwitchLayer<float> layer({.d_model = width, .d_ff = 8, .experts = 2});
  SwitchWeights gradients = layer.zero_gradients();
  const auto pass = layer.forward(as_xtensor(x), evaluation, on_xtensor);
  const auto expected = layer.forward(x, evaluation, on_eigen);
  CHECK((pass.y == as_xtensor(expected.y)));
  CHECK((layer.backward(pass, as_xtensor(dy), gradients) ==
         as_xtensor(layer.backward(expected, dy, gradients))));
  const auto every_other = Eigen::seq(0, 5, 2);
  CHECK(layer(x(every_other, Eigen::indexing::all)).y == layer(x).y(every_other, Eigen::indexing::all));

  const DecoderBlock<float> block({.d_model = width, .d_ff = 8, .heads = 1, .d_kv = 4});
  auto slopes = block.zero_gradients();
  const auto decoded = block.forward(as_xtensor(x), as_xtensor(dy), evaluation, on_xtensor);
  const auto plainly = block.forward(x, dy, evaluation, on_eigen);
  CHECK((decoded.y == as_xtensor(plainly.y)));
  CHECK((block.backward(decoded, as_xtensor(dy), slopes).d_memory ==
         as_xtensor(block.backward(plainly, dy, slopes).d_memory)));
}

}  // namespace
}  // namespace switchyard::test
