// Takes one MoE layer out of a published model, runs it in int8 on plain buffers, and prints its routing.
//
//   published_layer ibm-granite/granite-3.1-1b-a400m-instruct 12
#include <cstdlib>
#include <iostream>
#include <random>
#include <string>
#include <vector>

#include <switchyard/io/hub.hpp>
#include <switchyard/io/layer_file.hpp>

namespace sy = switchyard;

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "Usage: published_layer MODEL BLOCK\n";
    return EXIT_FAILURE;
  }
  // Only this block's weights are read. Packing copies its experts to int8, and leaves the router in float32.
  sy::Context context;
  const auto stored = sy::load_layer(sy::find_model(argv[1]), std::stol(argv[2]), {.context = context});
  const sy::SwitchOptions& options = stored.options();
  const sy::SwitchLayer<float> layer(options, sy::packed(stored.weights(), sy::DType::int8, context));

  // Two sequences of 32 tokens. Random numbers stand in for your hidden states.
  const sy::TokenLayout layout(2, 32);
  std::vector<float> x(static_cast<std::size_t>(layout.rows() * options.d_model));
  std::vector<float> y(x.size());
  std::mt19937 random;
  std::normal_distribution<float> normal;
  for (float& value : x) value = normal(random);

  // Keep the pass and the context, and later calls of this size allocate nothing.
  sy::SwitchPass<float> pass;
  layer(sy::as_matrix(x, layout.rows(), options.d_model), layout,
        sy::as_matrix(y, layout.rows(), options.d_model), pass, context);

  std::cout << options.experts << " experts, of which each token takes " << options.routing.top_k << '\n';
  for (sy::Index token = 0; token < 3; ++token) {
    std::cout << "token " << token << ':';
    for (sy::Index k = 0; k < options.routing.top_k; ++k) {
      const sy::Index choice = token * options.routing.top_k + k;
      std::cout << "  " << pass.plan.expert[choice] << " (" << pass.gates[choice] << ')';
    }
    std::cout << '\n';
  }
  std::cout << "tokens on each expert:";
  for (const sy::Index load : pass.routing.load) std::cout << ' ' << load;
  std::cout << "\ndropped: " << 100 * pass.routing.dropped_share() << "%\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return EXIT_FAILURE;
}
