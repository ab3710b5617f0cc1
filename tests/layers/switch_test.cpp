#include <switchyard/layers/feed_forward.hpp>
#include <switchyard/layers/switch.hpp>

#include "layers/noisy_switch.hpp"
#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/gradient_check.hpp"
#include "support/layouts.hpp"

namespace switchyard::test {
namespace {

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
