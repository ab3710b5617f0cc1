// One step of gradient descent on a Switch layer, which must lower its loss.
#include <cstdlib>
#include <iostream>

#include <switchyard/layers/switch_layer.hpp>

namespace sy = switchyard;

int main() {
  sy::SwitchLayer<float> layer({.d_model = 8, .d_ff = 16, .experts = 2}, {.scale = 1});
  const Eigen::MatrixXf x = Eigen::MatrixXf::Identity(8, 8);
  const auto loss = [&] { return (layer(x).y - x).squaredNorm() / 2; };
  const float before = loss();

  sy::SwitchWeights gradients = layer.zero_gradients();
  const auto pass = layer.forward(x, sy::training(0, 0));
  layer.backward(pass, pass.y - x, gradients);
  const auto slopes = sy::tensors_of(gradients);
  sy::Index next = 0;
  sy::for_each_parameter(layer.weights(), [&](const sy::Parameter& /*parameter*/, sy::Tensor& weight) {
    const float* slope = slopes[next++]->values<float>().data;
    float* values = weight.edit<float>().data;
    for (sy::Index i = 0; i < weight.size(); ++i) values[i] -= 0.05F * slope[i];
  });

  std::cout << "loss " << before << " -> " << loss() << '\n';
  return loss() < before ? EXIT_SUCCESS : EXIT_FAILURE;
}
