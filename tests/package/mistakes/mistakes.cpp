// Each function makes one mistake. It must get one error, with the words in the comment above it.
#include <vector>

#include <switchyard/layers/switch_layer.hpp>

namespace sy = switchyard;

// error: write sy::factor(2) or sy::slots(2)
sy::RoutingOptions whole_capacity() { return {.capacity = 2}; }

// error: write sy::factor(1.25)
sy::Capacity fraction_of_slots() { return sy::slots(1.25); }

// error: write x.cast<float>()
void eigen_doubles(const sy::SwitchLayer<float>& layer, const Eigen::MatrixXd& x) { std::ignore = layer(x); }

// error: write xt::cast<float>(x)
void xtensor_doubles(const sy::SwitchLayer<float>& layer, const xt::xtensor<double, 3>& x) {
  std::ignore = layer(x);
}

// error: write sy::as_matrix(values, tokens, d_model)
void plain_vector(const sy::SwitchLayer<float>& layer, const std::vector<float>& x) {
  std::ignore = layer(x);
}

// error: write std::vector<float>
void buffer_of_doubles(const sy::SwitchLayer<float>& layer, std::vector<double>& x,
                       sy::SwitchPass<float>& pass, sy::Context& context) {
  layer(sy::as_matrix(x, 1, 4), {1, 1}, sy::as_matrix(x, 1, 4), pass, context);
}

// error: give one that is not const
void constant_result(const sy::SwitchLayer<float>& layer, const std::vector<float>& x,
                     sy::SwitchPass<float>& pass, sy::Context& context) {
  layer.forward(sy::as_matrix(x, 1, 4), {1, 1}, sy::evaluation, sy::as_matrix(x, 1, 4), pass, context);
}

// error: write layer.weights()
void pack_a_layer(const sy::SwitchLayer<float>& layer, sy::Context& context) {
  std::ignore = sy::packed(layer, sy::DType::int8, context);
}

// error: write sy::packed(weights, sy::DType::int8, context)
static_assert(sizeof(sy::Module<std::int8_t, sy::SwitchOptions, sy::SwitchWeights>) > 0);
