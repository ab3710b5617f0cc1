// A T5 encoder block with a Switch layer, feeding a dense decoder block, on a padded batch.
#include <iostream>

#include <switchyard/models/t5_block.hpp>

namespace sy = switchyard;

int main() {
  sy::BlockOptions options{.d_model = 64, .d_ff = 256, .heads = 4, .d_kv = 16, .dropout = 0.1};
  const sy::DecoderBlock<float> decoder(options, {.seed = 1});
  options.experts = 4;
  const sy::EncoderBlock<float> encoder(options, {.seed = 2});

  // Eigen data is [tokens, d_model], and `length` cuts it into sequences: here 2 of 6 tokens, and 2 of 3.
  const Eigen::MatrixXf source = Eigen::MatrixXf::Random(2 * 6, 64);
  const Eigen::MatrixXf target = Eigen::MatrixXf::Random(2 * 3, 64);
  const xt::xtensor<int, 2> real{{1, 1, 1, 1, 1, 1}, {1, 1, 1, 1, 0, 0}};

  // Each block draws its dropout from its own branch of the mode.
  const sy::Mode mode = sy::training(/*seed=*/7, /*step=*/0);
  const auto encoded = encoder.forward(source, mode.at("encoder"), {.mask = real, .length = 6});
  const auto decoded = decoder.forward(target, encoded.y, mode.at("decoder"), {.length = 3}, real);
  std::cout << "the Switch layer routed " << encoded.routing().tokens << " real tokens, and dropped "
            << encoded.routing().dropped() << '\n';

  // Backward runs in the opposite order. For the loss ½ Σ y², dy is y itself.
  auto decoder_gradients = decoder.zero_gradients();
  auto encoder_gradients = encoder.zero_gradients();
  const auto from_decoder = decoder.backward(decoded, decoded.y, decoder_gradients);
  const auto d_source = encoder.backward(encoded, from_decoder.d_memory, encoder_gradients);
  std::cout << "gradient of the first token: " << d_source.row(0).norm()
            << ", and of a padded one: " << d_source.row(11).norm() << '\n';

  sy::for_each_parameter(encoder_gradients, [](const sy::Parameter& parameter, const sy::Tensor& gradient) {
    if (parameter.expert <= 0) std::cout << "  " << parameter.path.str() << ' ' << gradient.shape() << '\n';
  });
}
