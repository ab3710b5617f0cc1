// The layer inside your own training loop: your vectors, your SGD, and no allocation once it is warm.
// It learns to reverse each token's features.
#include <algorithm>
#include <iostream>
#include <random>
#include <span>
#include <vector>

#include <switchyard/layers/switch_layer.hpp>

namespace sy = switchyard;

namespace {

/// Lays the layer's tensors one after another in `memory`.
sy::SwitchWeights borrow(const sy::SwitchOptions& options, std::span<float> memory) {
  auto tensors = sy::SwitchWeights::declare(options);
  sy::for_each_parameter(tensors, [&](const sy::Parameter&, sy::Tensor& tensor) {
    auto own = memory.first(static_cast<std::size_t>(tensor.size()));
    memory = memory.subspan(own.size());
    tensor = sy::Tensor::borrow(sy::as_matrix(own, tensor.rows(), tensor.cols()));
  });
  return tensors;
}

}  // namespace

int main() {
  constexpr sy::Index tokens = 256;
  constexpr sy::Index d = 16;
  const sy::SwitchOptions options{.d_model = d, .d_ff = 64, .experts = 4};

  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  std::vector<float> weights(
      static_cast<std::size_t>(sy::count_parameters(sy::SwitchWeights::declare(options))));
  std::vector<float> slopes(weights.size());
  std::ranges::generate(weights, [&] { return 0.1F * normal(random); });

  const sy::SwitchLayer<float> layer(options, borrow(options, weights));
  sy::SwitchWeights gradients = borrow(options, slopes);

  // Everything that a step needs is made once.
  std::vector<float> x(tokens * d);
  std::vector<float> y(x.size());
  std::vector<float> dy(x.size());
  std::vector<float> dx(x.size());
  const sy::TokenLayout layout(/*batch=*/1, /*length=*/tokens);
  sy::SwitchPass<float> pass;
  sy::Context context;

  for (int step = 0; step <= 600; ++step) {
    std::ranges::generate(x, [&] { return normal(random); });
    layer.forward(sy::as_matrix(x, tokens, d), layout, sy::training(1, step), sy::as_matrix(y, tokens, d),
                  pass, context);

    float loss = 0;
    for (std::size_t i = 0; i < y.size(); ++i) {
      const float error = y[i] - x[i / d * d + (d - 1 - i % d)];
      loss += error * error / (2 * tokens);
      dy[i] = error / tokens;
    }
    layer.backward(pass, sy::as_matrix(dy, tokens, d), gradients, sy::as_matrix(dx, tokens, d), context);

    for (std::size_t i = 0; i < weights.size(); ++i) weights[i] -= 0.2F * slopes[i];
    std::ranges::fill(slopes, 0.0F);
    if (step % 100 == 0)
      std::cout << "step " << step << ": loss " << loss << ", dropped " << pass.routing.dropped() << '\n';
  }
}
