// Passes that keep nothing for a backward pass.
#include <switchyard/kernels/packed.hpp>
#include <switchyard/layers/feed_forward.hpp>
#include <switchyard/layers/switch_layer.hpp>

#include "layers/noisy_switch.hpp"
#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/layouts.hpp"
#include "support/values.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("a caller that wants only the last rows gets their results, and the statistics of all") {
  const SwitchOptions options = noisy_switch(6, 5, each_routing());
  const SwitchWeights weights = random_weights<float>(SwitchWeights::declare(options), 1);
  TokenLayout layout;
  for (const Index length : {9, 0, 1, 6}) layout.add_sequence(length);
  const Matrix<float> x = random_matrix<float>(layout.rows(), 6, 2);
  Context context;
  Matrix<float> all(x);
  Matrix<float> last(x);
  SwitchPass<float> whole;
  SwitchPass<float> short_cut;
  switch_forward<float>(weights, options, x, layout, evaluation, all, whole, context, Keep::results);
  switch_forward<float>(weights, options, x, layout, evaluation, last, short_cut, context, Keep::results,
                        WantedRows::last);
  for (const Index row : {8, 9, 15})
    CHECK(difference(last.view().slice({row, row + 1}), all.view().slice({row, row + 1})) == 0);
  CHECK(short_cut.routing.load == whole.routing.load);
  CHECK(short_cut.plan.slots() <= 3 * options.routing.top_k);
}

TEMPLATE_TEST_CASE("keeping nothing gives the same results, bit for bit", "", float, bfloat16) {
  const SwitchOptions options =
      noisy_switch(20, 33, each_routing(), GENERATE(Activation::relu, Activation::gated_gelu));
  const Mode mode = GENERATE(as<Mode>{}, evaluation, training(1, 0));
  Context context({.threads = GENERATE(1, 3)});
  const SwitchWeights plain = random_weights<float>(SwitchWeights::declare(options), 1);
  const std::string longest(900, 'x');  // an expert gets several tasks
  const TokenLayout layout = layout_of({"..xx", longest, "x.x."});
  const Matrix<TestType> x =
      padded(random_matrix<TestType>(layout.tokens(), 20, 2), layout, TestType(not_a_number));
  for (const SwitchWeights& weights : {plain, packed(plain, DType::int8, context)}) {
    SwitchPass<TestType> pass;
    Matrix<TestType> expected = x;
    switch_forward<TestType>(weights, options, x, layout, mode, expected, pass, context);
    const RoutingStatistics routing = pass.routing;
    Matrix<TestType> y = x;
    switch_forward<TestType>(weights, options, y, layout, mode, y, pass, context, Keep::results);
    CHECK(difference(y, expected) == 0);
    CHECK((pass.routing.load == routing.load && pass.routing.entropy == routing.entropy));
    SwitchWeights gradients = plain;
    CHECK_THROWS_WITH(switch_backward<TestType>(weights, options, pass, y, gradients, y, context),
                      names("needs a pass that forward has filled"));
  }
}

TEST_CASE("experts of different types may share a token") {
  const SwitchOptions options{300, 24, 4, Activation::swiglu, {.capacity = dropless(), .top_k = 3}};
  Context context({.threads = 1});
  const SwitchWeights plain = random_weights<float>(SwitchWeights::declare(options), 1);
  SwitchWeights weights = packed(plain, DType::int8, context);
  weights.experts[1] = packed(plain, DType::bfloat16, context).experts[1];
  weights.experts[2].wi_linear = plain.experts[2].wi_linear;
  if (GENERATE(false, true)) weights.experts[0].wi = plain.experts[0].wi;
  const Matrix<float> x = random_matrix<float>(4700, 300, 2);  // in two waves
  Matrix<float> expected = x;
  Matrix<float> y = x;
  SwitchPass<float> pass;
  switch_forward<float>(weights, options, x, {1, x.rows()}, evaluation, expected, pass, context);
  switch_forward<float>(weights, options, x, {1, x.rows()}, evaluation, y, pass, context, Keep::results);
  CHECK(difference(y, expected) == 0);
}

TEST_CASE("keeping nothing needs little memory beyond the tokens, however wide the experts are") {
  const Index top_k = GENERATE(1, 4);  // four choices take two waves
  const SwitchOptions options{64, 512, 4, Activation::relu, {.capacity = dropless(), .top_k = top_k}};
  const SwitchWeights weights = random_weights<float>(SwitchWeights::declare(options), 1);
  const Matrix<float> x = random_matrix<float>(30'000, 64, 2);
  const TokenLayout layout(1, x.rows());
  Matrix<float> y = x;
  const std::int64_t before = bytes_in_use();
  Context context({.threads = 1});
  SwitchPass<float> pass;
  const auto run = [&] {
    switch_forward<float>(weights, options, y, layout, evaluation, y, pass, context, Keep::results);
  };
  run();
  const Index fixed = (top_k == 1 ? 2 : 18) << 20;  // the hidden values would take 61 MB for each choice
  CHECK(bytes_in_use() - before < fixed + x.rows() * (80 + 50 * top_k));

  Matrix<float> last(100, 64);
  SwitchPass<float> kept;
  switch_forward<float>(weights, options, x.view().slice({29'900, 30'000}), {1, 100}, evaluation, last, kept,
                        context);
  CHECK(difference(last, y.view().slice({29'900, 30'000})) == 0);
  run();
  CHECK(allocations_in(run) == 0);
}

TEST_CASE("keeping nothing scores the tokens in waves, and routes them as one pass does") {
  const Index experts = 1024;
  const Index tokens = 3000;
  const RoutingOptions routing = GENERATE(RoutingOptions{.capacity = factor(1), .reroute_rounds = 3},
                                          RoutingOptions{.capacity = factor(1),
                                                         .top_k = 3,
                                                         .renormalize = true,
                                                         .priority = Priority::gate,
                                                         .scoring = Scoring::sigmoid,
                                                         .expert_groups = 4,
                                                         .top_groups = 2});
  const SwitchOptions options{.d_model = 8, .d_ff = 4, .experts = experts, .routing = routing};
  const SwitchLayer<float> layer(options);
  List<std::uint8_t> mask(tokens);
  Matrix<float> x(tokens, 8);
  for (Index i = 0; i < tokens; ++i) {
    mask[i] = i % 7 == 0 ? 0 : 1;
    for (Index j = 0; j < 8; ++j)
      x(i, j) = static_cast<float>(RandomStream(1).at(i).below(2001, j) - 1000) / 100;
  }
  const TokenLayout layout(3, tokens / 3, mask);
  Context context({.threads = 1});
  Matrix<float> kept_y(tokens, 8);
  Matrix<float> y(tokens, 8);
  SwitchPass<float> kept;
  SwitchPass<float> pass;
  switch_forward(layer.weights(), options, x, layout, training(1, 1), kept_y, kept, context);
  const std::int64_t before = bytes_in_use();
  Context fresh({.threads = 1});
  switch_forward(layer.weights(), options, x, layout, training(1, 1), y, pass, fresh, Keep::results);
  CHECK(bytes_in_use() - before < tokens * experts * Index{sizeof(float)});
  CHECK(pass.routing.dropped() > 0);
  CHECK(pass.plan.expert == kept.plan.expert);
  CHECK(pass.routing.probability == kept.routing.probability);
  CHECK(pass.routing.entropy == kept.routing.entropy);
  CHECK(difference(y, kept_y) == 0);

  x(2500, 0) = std::numeric_limits<float>::infinity();
  CHECK_THROWS_WITH(layer(x, layout, y, pass, context), names("token 500 of sequence 2"));
}

TEST_CASE("keeping nothing allocates nothing, however many tasks are left over for the threads to share") {
  const SwitchOptions options{6, 9, 8};
  Context context({.threads = 2});
  const SwitchWeights weights =
      packed(random_weights<float>(SwitchWeights::declare(options), 1), DType::float32, context);
  const TokenLayout layout(1, 2);
  const Matrix<float> apart = matrix_of<float>({{1, 2, 3, 4, 5, 6}, {-1, -2, -3, -4, -5, -6}});
  const Matrix<float> together = matrix_of<float>({{1, 2, 3, 4, 5, 6}, {1, 2, 3, 4, 5, 6}});
  Matrix<float> y(2, 6);
  SwitchPass<float> pass;
  const auto run = [&](const Matrix<float>& x) {
    switch_forward<float>(weights, options, x, layout, evaluation, y, pass, context, Keep::results);
  };
  run(apart);
  CHECK(pass.plan.expert[0] != pass.plan.expert[1]);
  CHECK(allocations_in([&] { run(together); }) == 0);
}

TEST_CASE("a dense network that kept nothing refuses a backward pass") {
  const auto weights = random_weights<float>(FeedForwardWeights::declare(6, 9, Activation::gelu), 1);
  const Matrix<float> x = random_matrix<float>(4, 6, 2);
  Matrix<float> kept(4, 6);
  Matrix<float> y(4, 6);
  Context context;
  ExpertsPass<float> pass;
  feed_forward(weights, Activation::gelu, 0.3, x, {1, 4}, training(1, 0), kept.view(), pass, context);
  feed_forward(weights, Activation::gelu, 0.3, x, {1, 4}, training(1, 0), y.view(), pass, context,
               Keep::results);
  CHECK(difference(y, kept) == 0);
  FeedForwardWeights gradients = weights;
  CHECK_THROWS_WITH(feed_forward_backward(weights, pass, x, y, gradients, y, context),
                    names("needs a pass that forward has filled"));
}

}  // namespace
}  // namespace switchyard::test
