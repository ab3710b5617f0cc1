// One Switch layer: inference, then a forward and a backward pass.
#include <iostream>

#include <switchyard/layers/switch_layer.hpp>

namespace sy = switchyard;

int main() {
  const sy::SwitchLayer<float> layer(
      {.d_model = 64, .d_ff = 256, .experts = 8, .routing = {.capacity = sy::factor(1.25)}});

  // Four sequences of 32 tokens. An Eigen matrix [tokens, 64] would do as well.
  auto x = xt::xtensor<float, 3>::from_shape({4, 32, 64});
  const sy::RandomStream random(1);
  for (std::size_t i = 0; i < x.size(); ++i)
    x.flat(i) = static_cast<float>(random.uniform(static_cast<sy::Index>(i)) - 0.5);

  const auto out = layer(x);
  std::cout << "slots for each expert: " << out.routing.capacity << "\ntokens on each expert:";
  for (const sy::Index load : out.routing.load) std::cout << ' ' << load;
  std::cout << "\ndropped: " << 100 * out.routing.dropped_share() << "%\n";

  // Training adds jitter, drawn from the seed and the step. The pass keeps what backward() needs.
  const auto pass = layer.forward(x, sy::training(/*seed=*/1, /*step=*/0));
  std::cout << "balancing loss: " << pass.routing.balance_loss() << '\n';

  // For the loss ½ Σ y², dy is y itself. backward() adds the balancing loss's gradient to that.
  auto gradients = layer.zero_gradients();
  const auto dx = layer.backward(pass, pass.y, gradients);
  std::cout << "dx[0, 0, 0] = " << dx(0, 0, 0) << ", and the router's first gradient is "
            << gradients.router.weight(0, 0) << '\n';
}
