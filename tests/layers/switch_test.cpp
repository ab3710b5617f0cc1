#include <switchyard/kernels/packed.hpp>
#include <switchyard/layers/feed_forward.hpp>
#include <switchyard/layers/switch.hpp>

#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/gradient_check.hpp"
#include "support/layouts.hpp"

namespace switchyard::test {
namespace {

/// Each way of routing, under a capacity that drops some tokens, with jitter and both losses.
RoutingOptions each_routing() {
  RoutingOptions routing =
      GENERATE(RoutingOptions{.capacity = factor(0.75)}, RoutingOptions{.capacity = dropless()},
               RoutingOptions{.capacity = slots(1), .group = Group::sequence},
               RoutingOptions{.capacity = factor(0.75), .top_k = 2},
               RoutingOptions{.capacity = factor(0.75), .top_k = 2, .renormalize = true},
               RoutingOptions{.capacity = factor(0.75),
                              .top_k = 2,
                              .renormalize = true,
                              .filling = Filling::causal,
                              .gate_scale = 0.3},
               RoutingOptions{.capacity = factor(0.75), .priority = Priority::probability},
               RoutingOptions{.capacity = factor(0.75), .reroute_rounds = 2},
               RoutingOptions{.capacity = factor(0.75), .top_k = 2, .priority = Priority::gate},
               RoutingOptions{.capacity = factor(0.75), .reroute_rounds = 1, .scoring = Scoring::sigmoid},
               RoutingOptions{.capacity = factor(0.75),
                              .top_k = 2,
                              .renormalize = true,
                              .gate_scale = 2.5,
                              .scoring = Scoring::sigmoid,
                              .selection_bias = true,
                              .expert_groups = 2});
  routing.jitter = 0.2;
  routing.balance_weight = 0.7;
  routing.z_weight = 0.3;
  return routing;
}

/// Sigmoid scores come with a shared expert, and a selection bias with a gate on that.
SwitchOptions noisy_switch(Index d_model, Index d_ff, const RoutingOptions& routing,
                           Activation activation = Activation::gated_gelu) {
  return {d_model,
          d_ff,
          4,
          activation,
          routing,
          true,
          0.25,
          routing.scoring == Scoring::sigmoid ? d_ff + 1 : 0,
          routing.selection_bias};
}

/// A forward and a backward pass in training, from the same weights each time.
template <class Scalar>
struct SwitchStep {
  SwitchStep(const SwitchOptions& options, const Matrix<Scalar>& x, const Matrix<Scalar>& dy,
             const TokenLayout& layout, Index threads = 1)
      : weights(random_weights<RealOf<Scalar>>(SwitchWeights::declare(options), 1)),
        gradients(with_zeros(SwitchWeights::declare(options), dtype_of<RealOf<Scalar>>())),
        y(x),
        dx(x) {
    Context context({.threads = threads});
    switch_forward(weights, options, x, layout, training(1, 0), y, pass, context);
    switch_backward(weights, options, pass, dy, gradients, dx, context);
  }

  SwitchWeights weights;
  SwitchWeights gradients;
  Matrix<Scalar> y;
  Matrix<Scalar> dx;
  SwitchPass<Scalar> pass;
};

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

TEST_CASE("the Switch layer's gradients match central differences") {
  const SwitchOptions options =
      noisy_switch(5, 6, each_routing(),
                   GENERATE(Activation::relu, Activation::gelu, Activation::gated_gelu, Activation::swiglu));
  const TokenLayout layout = layout_of({"xxxxx.xx", ".xxxxxx"});
  Matrix<double> x = random_matrix<double>(15, 5, 2);
  const Matrix<double> dy = random_matrix<double>(15, 5, 3);
  SwitchStep<double> step(options, x, dy, layout);
  CHECK((step.pass.routing.dropped() == 0) == (options.routing.capacity == dropless()));

  Context context;
  const auto loss = [&] {
    switch_forward(step.weights, options, x, layout, training(1, 0), step.y, step.pass, context);
    return inner(step.y, dy) + 0.7 * step.pass.routing.balance_loss() + 0.3 * step.pass.routing.z_loss();
  };
  check_parameter_gradients(step.weights, step.gradients, loss);
  check_gradient("x", x, step.dx, loss);
}

TEMPLATE_TEST_CASE("neither threads nor the fixed-shape form change a bit of a Switch step", "", float,
                   bfloat16) {
  SwitchOptions options = noisy_switch(70, 200, each_routing());
  const auto x = random_matrix<TestType>(400, 70, 2);
  const auto dy = random_matrix<TestType>(400, 70, 3);
  const SwitchStep<TestType> plain(options, x, dy, {8, 50});
  const auto check_same = [&](const SwitchStep<TestType>& other) {
    CHECK(difference(other.y, plain.y) == 0);
    CHECK(difference(other.dx, plain.dx) == 0);
    CHECK(difference(other.gradients, plain.gradients) == 0);
  };
  check_same({options, x, dy, {8, 50}, 2});
  check_same({options, x, dy, {8, 50}, 5});
  options.routing.fixed_shape = true;
  check_same({options, x, dy, {8, 50}, 2});
}

TEST_CASE("padding changes nothing in a Switch step, whatever its rows hold") {
  const SwitchOptions options = noisy_switch(9, 20, each_routing());
  const auto x = random_matrix<float>(12, 9, 2);
  const auto dy = random_matrix<float>(12, 9, 3);
  const TokenLayout layout = layout_of({"..xxxxxx", "xxx.xxx..."});
  const SwitchStep<float> plain(options, x, dy, {2, 6});
  const SwitchStep<float> spread(options, padded(x, layout, not_a_number), padded(dy, layout, not_a_number),
                                 layout);
  CHECK(difference(spread.y, padded(plain.y, layout, 0)) == 0);
  CHECK(difference(spread.dx, padded(plain.dx, layout, 0)) == 0);
  CHECK(difference(spread.gradients, plain.gradients) == 0);
  CHECK(spread.pass.routing.balance_loss() == plain.pass.routing.balance_loss());
  CHECK(spread.pass.routing.slots == plain.pass.routing.slots);
}

TEST_CASE("for any sizes and options, padding, threads and the fixed-shape form change no token's result") {
  Index dropped = 0;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    auto below = [random = RandomStream(seed), i = Index{0}](Index count) mutable {
      return random.below(count, i++);
    };

    SwitchOptions options =
        noisy_switch(1 + below(40), 1 + below(250), {}, static_cast<Activation>(below(4)));
    options.experts = 1 + below(9);
    RoutingOptions& routing = options.routing;
    routing = {.capacity = factor(0.25 * static_cast<double>(1 + below(8))),
               .group = static_cast<Group>(below(2)),
               .top_k = 1 + below(std::min<Index>(options.experts, 3)),
               .priority = static_cast<Priority>(below(3))};
    routing.reroute_rounds = routing.top_k == 1 ? below(3) : 0;

    TokenLayout tight;
    TokenLayout loose;
    for (Index sequences = 1 + below(4); sequences > 0; --sequences) {
      List<std::uint8_t> mask(below(60));
      for (std::uint8_t& is_real : mask) is_real = below(4) > 0 ? 1 : 0;
      loose.add_sequence(mask.size(), mask.data());
      tight.add_sequence(std::ranges::count(mask, 1));
    }
    const auto x = random_matrix<float>(tight.rows(), options.d_model, seed);
    const SwitchStep<float> plain(options, x, x, tight);
    routing.fixed_shape = below(2) == 1;
    const Matrix<float> spread = padded(x, loose, not_a_number);
    const SwitchStep<float> other(options, spread, spread, loose, 1 + below(4));
    REQUIRE(difference(other.y, padded(plain.y, loose, 0)) == 0);
    REQUIRE(difference(other.dx, padded(plain.dx, loose, 0)) == 0);
    REQUIRE(difference(other.gradients, plain.gradients) == 0);
    dropped += plain.pass.routing.dropped();
  }
  CHECK(dropped > 200);
}

TEST_CASE("a token that is dropped still passes through the shared expert") {
  const SwitchOptions options{.d_model = 1,
                              .d_ff = 1,
                              .experts = 1,
                              .routing = {.capacity = slots(1)},
                              .shared_d_ff = 1,
                              .shared_gate = true};
  SwitchWeights weights = SwitchWeights::declare(options);
  for_each_parameter(weights,
                     [](const Parameter&, Tensor& tensor) { tensor = tensor_of(matrix_of<float>({{2}})); });
  weights.shared.gate = tensor_of(matrix_of<float>({{std::log(3)}}));
  Matrix<float> x = matrix_of<float>({{1}, {1}, {not_a_number}});
  SwitchPass<float> pass;
  Context context;
  switch_forward<float>(weights, options, x, layout_of({"xx."}), evaluation, x, pass, context,
                        GENERATE(Keep::activations, Keep::results));
  CHECK(difference(x, Values{4 + 0.75 * 4, 0.75 * 4, 0}) < 1e-6);
}

TEST_CASE("a Switch step on no tokens gives zeros") {
  const SwitchOptions options = noisy_switch(9, 20, each_routing());
  for (const TokenLayout& layout : {TokenLayout(), TokenLayout(2, 0), layout_of({"...", "."})}) {
    const Matrix<float> x = padded(Matrix<float>(0, 9), layout, not_a_number);
    const SwitchStep<float> step(options, x, x, layout);
    CHECK(magnitude(step.y) + magnitude(step.dx) + magnitude(step.gradients) == 0);
    CHECK(step.pass.routing.balance_loss() == 0);
  }
}

TEST_CASE("one expert equals the dense layer") {
  const Activation activation = GENERATE(Activation::relu, Activation::gelu, Activation::gated_gelu);
  const auto x = random_matrix<float>(10, 9, 2);
  const auto dy = random_matrix<float>(10, 9, 3);
  const SwitchStep<float> sparse({9, 20, 1, activation}, x, dy, {2, 5});

  Context context;
  auto gradients = with_zeros(FeedForwardWeights::declare(9, 20, activation), DType::float32);
  Matrix<float> y(10, 9);
  Matrix<float> dx(10, 9);
  ExpertsPass<float> pass;
  feed_forward(sparse.weights.experts[0], activation, 0, x, {2, 5}, evaluation, y.view(), pass, context);
  feed_forward_backward(sparse.weights.experts[0], pass, x, dy, gradients, dx, context);
  CHECK(difference(sparse.y, y) == 0);
  CHECK(difference(sparse.dx, dx) == 0);
  CHECK(difference(sparse.gradients.experts[0], gradients) == 0);
}

TEST_CASE("a warm Switch step allocates nothing, even when the routing changes") {
  const SwitchOptions options = noisy_switch(40, 100, each_routing());
  const TokenLayout layout(4, 50);
  const auto varied = random_matrix<float>(200, 40, 2, 3);
  const Matrix<float> alike(200, 40);
  SwitchStep<float> step(options, alike, alike, layout);
  Context context({.threads = 2});
  context.parallel_for(2, [](Index, Index) {});  // threads start with the first job that needs them
  const auto run = [&](const Matrix<float>& x) {
    clear(step.gradients, context);
    switch_forward(step.weights, options, x, layout, training(1, 0), step.y, step.pass, context);
    switch_backward(step.weights, options, step.pass, varied, step.gradients, step.dx, context);
  };
  CHECK(allocations_in([&] { run(alike); }) > 0);
  const List<Index> first_demand = step.pass.routing.demand;
  CHECK(allocations_in([&] { run(varied); }) == 0);
  CHECK(step.pass.routing.demand != first_demand);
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

TEST_CASE("replace_gradients leaves one backward pass's gradients, or zeros after an error") {
  Context context;
  const SwitchOptions options{.d_model = 6, .d_ff = 9, .experts = 8};
  const auto weights = random_weights<float>(SwitchWeights::declare(options), 1);
  const auto backward = [&](Index tokens, SwitchWeights& gradients) {
    Matrix<float> x = random_matrix<float>(tokens, 6, 2);
    SwitchPass<float> pass;
    switch_forward<float>(weights, options, x, {1, tokens}, evaluation, x, pass, context);
    switch_backward<float>(weights, options, pass, x, gradients, x, context);
  };
  const auto all_values = [](const SwitchWeights& gradients) {
    Values values;
    for (const Tensor* tensor : tensors_of(gradients)) {
      for (const double value : values_of(tensor->values<float>())) values.push_back(value);
    }
    return values;
  };
  SwitchWeights expected = with_zeros(SwitchWeights::declare(options), DType::float32);
  SwitchWeights reused = expected;
  backward(2, expected);
  backward(200, reused);  // reaches experts that two tokens leave idle
  replace_gradients(reused, context, [&] { backward(2, reused); });
  CHECK(magnitude(all_values(expected)) > 0);
  CHECK(all_values(reused) == all_values(expected));

  const auto failing = [&] {
    backward(2, reused);
    fail("test", "stops here");
  };
  CHECK_THROWS_WITH(replace_gradients(reused, context, failing), names("stops here"));
  CHECK(magnitude(all_values(reused)) == 0);
}

}  // namespace
}  // namespace switchyard::test
