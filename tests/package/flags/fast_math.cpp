// -ffast-math assumes that no number is a NaN or an infinity. The checks and the masks must work all the
// same.
#include <bit>
#include <cstdlib>
#include <iostream>

#include <switchyard/models/t5_block.hpp>

namespace sy = switchyard;

int main(int argc, char** /*argv*/) {
  const auto not_a_number = std::bit_cast<float>(0x7FC0'0000 + argc);  // which the compiler cannot foresee
  const sy::EncoderBlock<float> block(
      {.d_model = 8, .d_ff = 16, .heads = 2, .experts = 2, .routing = {.capacity = sy::dropless()}},
      {.scale = 1});
  Eigen::MatrixXf x = Eigen::MatrixXf::Identity(4, 8);
  x(0, 0) = not_a_number;

  const Eigen::MatrixXf real = x.bottomRows(3);
  const float error = (block.forward(x, sy::evaluation, {.mask = std::array{0, 1, 1, 1}}).y.bottomRows(3) -
                       block.forward(real, sy::evaluation).y)
                          .norm();
  if (!sy::is_finite(error) || error > 1e-5F) {
    std::cerr << "padding changed the real tokens by " << error << '\n';
    return EXIT_FAILURE;
  }
  try {
    std::cerr << "a NaN went unnoticed: " << block.forward(x, sy::evaluation).y << '\n';
    return EXIT_FAILURE;
  } catch (const sy::NotFinite&) {
    return EXIT_SUCCESS;
  }
}
