#include <vector>

#include <switchyard/models/t5_block.hpp>

#include "support/catch.hpp"
#include "support/gradient_check.hpp"
#include "support/layouts.hpp"

namespace switchyard::test {
namespace {

BlockOptions noisy_block(std::optional<Index> experts) {
  return {.d_model = 5,
          .d_ff = 6,
          .heads = 2,
          .d_kv = 3,
          .experts = experts,
          .routing = {.capacity = factor(0.75), .jitter = 0.2, .balance_weight = 0.7, .z_weight = 0.3},
          .dropout = 0.2,
          .positions = {8, 12}};
}

template <class Block>
Block random_block(const BlockOptions& options) {
  return Block(options, random_weights<double>(Block::Weights::declare(options), 1));
}

double router_losses(const RoutingStatistics& routing) {
  return 0.7 * routing.balance_loss() + 0.3 * routing.z_loss();
}

TEST_CASE("an encoder block's gradients match central differences") {
  auto block = random_block<EncoderBlock<double>>(noisy_block(GENERATE(std::optional<Index>(), 3)));
  Context context;
  const CallOptions call{.mask = std::vector{1, 1, 0, 1, 1, 0, 1, 1, 1, 1}, .length = 5, .context = &context};
  Matrix<double> x = random_matrix<double>(10, 5, 2);
  const Matrix<double> dy = random_matrix<double>(10, 5, 3);
  const auto loss = [&] {
    const auto pass = block.forward(x, training(1, 0), call);
    return inner(pass.y, dy) + router_losses(pass.routing());
  };
  auto gradients = block.zero_gradients();
  const Matrix<double> dx = block.backward(block.forward(x, training(1, 0), call), dy, gradients);
  check_parameter_gradients(block.weights(), gradients, loss);
  check_gradient("x", x, dx, loss);
}

TEST_CASE("blocks with different seeds have different dropout") {
  const Matrix<double> x = random_matrix<double>(10, 5, 2);
  const auto is_dropped = [&](std::uint64_t seed) {
    const EncoderBlock<double> block(noisy_block({}), {.seed = seed});
    const auto pass = block.forward(x, training(1, 0));
    List<int> unchanged;  // where both sublayers' outputs were dropped
    for (Index i = 0; i < 50; ++i) unchanged.push_back(pass.y(i / 5, i % 5) == x(i / 5, i % 5) ? 1 : 0);
    return unchanged;
  };
  CHECK(is_dropped(1) != is_dropped(2));
}

TEST_CASE("a decoder block's gradients match central differences") {
  auto block = random_block<DecoderBlock<double>>(noisy_block(GENERATE(std::optional<Index>(), 3)));
  Context context;
  const CallOptions call{.mask = std::vector{1, 1, 0, 1, 1, 0, 1, 1, 1, 1}, .length = 5, .context = &context};
  Matrix<double> x = random_matrix<double>(10, 5, 2);
  Matrix<double> memory = random_matrix<double>(6, 5, 3);
  const Matrix<double> dy = random_matrix<double>(10, 5, 4);
  const auto forward = [&] {
    return block.forward(x, memory, training(1, 0), call, std::vector{1, 0, 1, 1, 1, 1});
  };
  const auto loss = [&] {
    const auto pass = forward();
    return inner(pass.y, dy) + router_losses(pass.routing());
  };
  auto gradients = block.zero_gradients();
  const auto d = block.backward(forward(), dy, gradients);
  check_parameter_gradients(block.weights(), gradients, loss);
  check_gradient("x", x, d.dx, loss);
  check_gradient("the memory", memory, d.d_memory, loss);
}

TEST_CASE("padding at either end changes nothing in a block, whatever its rows hold") {
  const auto block = random_block<DecoderBlock<double>>(noisy_block(3));
  const Matrix<double> x = random_matrix<double>(8, 5, 2);
  const Matrix<double> dy = random_matrix<double>(8, 5, 3);
  auto expected = block.zero_gradients();
  const auto plain = block.forward(x, x, training(1, 0), {.length = 4});
  const auto plain_d = block.backward(plain, dy, expected);

  const std::vector<std::uint8_t> mask{0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0};
  const TokenLayout layout(2, 6, mask);
  const Matrix<double> spread_x = padded(x, layout, not_a_number);
  auto gradients = block.zero_gradients();
  const auto spread = block.forward(spread_x, spread_x, training(1, 0), {.mask = mask, .length = 6}, mask);
  const auto spread_d = block.backward(spread, padded(dy, layout, not_a_number), gradients);
  // Keys that move to other lanes of a vector are summed in another order.
  CHECK(difference(spread.y, padded(plain.y, layout, 0)) < 1e-12);
  CHECK(difference(spread_d.dx, padded(plain_d.dx, layout, 0)) < 1e-12);
  CHECK(difference(spread_d.d_memory, padded(plain_d.d_memory, layout, 0)) < 1e-12);
  CHECK(difference(gradients, expected) < 1e-12);
}

TEST_CASE("a block returns a dropped token unchanged") {
  BlockOptions options = noisy_block(2);
  options.routing.capacity = slots(1);
  auto block = random_block<EncoderBlock<double>>(options);
  block.weights().self_attention.o.clear();
  const Matrix<double> x = matrix_of<double>({{1, 2, 3, 4, 5}, {1, 2, 3, 4, 5}});
  const Matrix<double> y = block.forward(x).y;
  CHECK(difference(y.view().slice({0, 1}), {1, 2, 3, 4, 5}) > 0.01);
  CHECK(difference(y.view().slice({1, 2}), {1, 2, 3, 4, 5}) == 0);
}

TEST_CASE("a decoder block does not look ahead, even with priority by probability") {
  BlockOptions options = noisy_block(3);
  options.routing = {.capacity = slots(1), .priority = Priority::probability};
  const auto block = random_block<DecoderBlock<double>>(options);
  const Matrix<double> x = random_matrix<double>(20, 5, 2);
  const Matrix<double> whole = block.forward(x, x).y;
  CHECK(difference(block.forward(x.view().slice({0, 4}), x).y, whole.view().slice({0, 4})) == 0);
}

TEST_CASE("bad input to a block is named") {
  const auto block = random_block<DecoderBlock<double>>(noisy_block(3));
  CHECK_THROWS_WITH(block.forward(Matrix<double>(2, 4), Matrix<double>(2, 5)),
                    names("DecoderBlock: expected tokens of shape [2, 5], got [2, 4]"));
  CHECK_THROWS_WITH(block.forward(Matrix<double>(2, 5), Matrix<double>(3, 4)), names("[3, 5], got [3, 4]"));
  CHECK_THROWS_WITH(block.forward(Matrix<double>(2, 5), xt::xtensor<double, 3>({3, 1, 5}, 0.0)),
                    names("keys for 1 sequences, got 3"));
  CHECK_THROWS_WITH(EncoderBlock<double>({.d_model = 5, .d_ff = 6}), names("heads must be at least 1"));
}

}  // namespace
}  // namespace switchyard::test
