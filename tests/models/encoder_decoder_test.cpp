#include <cmath>
#include <thread>
#include <vector>

#include <switchyard/models/encoder_decoder.hpp>

#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/gradient_check.hpp"
#include "support/thread_group.hpp"

namespace switchyard::test {
namespace {

ModelOptions noisy_model(Index d_model = 4, Index d_ff = 5) {
  return {
      .vocabulary = 11,
      .block = {.d_model = d_model,
                .d_ff = d_ff,
                .heads = 2,
                .d_kv = d_model / 2 + 1,
                .experts = 3,
                .activation = Activation::gelu,
                .routing = {.capacity = factor(0.75), .jitter = 0.2, .balance_weight = 0.7, .z_weight = 0.3},
                .router_bias = true,
                .dropout = 0.1,
                .expert_dropout = 0.3,
                .positions = {4, 6}},
      .encoder = {2},
      .decoder = {2}};
}

template <class Scalar>
EncoderDecoder<Scalar> random_model(const ModelOptions& options) {
  return {options, random_weights<RealOf<Scalar>>(ModelWeights::declare(options), 1)};
}

/// Some sequences of an endless ragged batch. Each has a hole in its input and an ignored label.
Batch ragged_batch(Range sequences, Index length, std::uint64_t seed = 1) {
  Batch batch;
  batch.clear(sequences.begin);
  for (Index s = sequences.begin; s < sequences.end; ++s) {
    const auto ids = [&](std::string_view side, Index count) {
      List<Token> drawn;
      for (Index i = 0; i < count; ++i) drawn.push_back(RandomStream(seed).at(s).at(side).below(11, i));
      return drawn;
    };
    List<Token> labels = ids("labels", length);
    labels[1] = ignored_label;
    List<std::uint8_t> mask(length + s, 1);
    mask[1] = 0;
    batch.add(ids("inputs", mask.size()), labels, mask);
  }
  return batch;
}

/// A forward and a backward pass in training.
template <class Scalar>
struct ModelStep {
  ModelStep(const EncoderDecoder<Scalar>& model, const Batch& batch,
            Context&& context = Context({.threads = 1}))
      : gradients(model.zero_gradients()) {
    model.forward(batch, training(1, 0), pass, context);
    model.backward(pass, gradients, context);
  }

  ModelPass<Scalar> pass;
  ModelWeights gradients;
};

TEST_CASE("the whole model's gradients match central differences") {
  ModelOptions options = noisy_model();
  options.tied_head = GENERATE(true, false);
  if (!options.tied_head) options.block.activation = Activation::gated_gelu;
  auto model = random_model<double>(options);
  const Batch batch = ragged_batch({0, 2}, 5);
  Context context({.threads = 1});
  ModelPass<double> pass;
  ModelWeights gradients = model.zero_gradients();
  const auto loss = [&] { return 0.5 * model.forward(batch, training(1, 0), pass, context).total; };
  loss();
  model.backward(pass, gradients, context, 0.5);
  check_parameter_gradients(model.weights(), gradients, loss);
}

TEST_CASE("each Switch layer has a balancing loss of its own, and the model sums them") {
  ModelOptions options = noisy_model();
  options.block.experts = 2;
  auto model = random_model<double>(options);
  const auto always = [](const List<double>& logits) {
    return RouterWeights{Tensor::zeros(2, 4), tensor_of(matrix_of<double>({logits}))};
  };
  model.weights().encoder.blocks[1].sparse.router = always({std::log(3), 0});
  model.weights().decoder.blocks[1].sparse.router = always({0, std::log(3)});
  const ModelPass<double> pass = ModelStep(model, ragged_batch({0, 1}, 3)).pass;
  pass.for_each_switch_layer(
      [](const LayerRouting& layer) { CHECK(layer.statistics.balance_loss() == Approx(1.5)); });
  CHECK(pass.losses.balance == Approx(3));
  CHECK(pass.losses.total == Approx(pass.losses.cross_entropy.mean() + 0.7 * 3 + 0.3 * 2 * 1.921812));
}

TEMPLATE_TEST_CASE("neither threads nor the fixed-shape form change a bit of a model's step", "", float,
                   bfloat16) {
  ModelOptions options = noisy_model(48, 200);
  const Batch batch = ragged_batch({0, 3}, 100);
  const ModelStep plain(random_model<TestType>(options), batch);
  options.block.routing.fixed_shape = GENERATE(false, true);
  const ModelStep other(random_model<TestType>(options), batch, Context({.threads = 3}));
  CHECK(other.pass.losses.total == plain.pass.losses.total);
  CHECK(difference(other.pass.logits, plain.pass.logits) == 0);
  CHECK(difference(other.gradients, plain.gradients) == 0);
}

TEST_CASE("float and bfloat16 models stay close to a double one") {
  ModelOptions options = noisy_model(24, 40);
  options.block.routing.capacity = dropless();
  options.block.routing.top_k = 3;  // every expert takes every token, so that rounding cannot change a route
  options.block.routing.balance_weight = 0;
  const Batch batch = ragged_batch({0, 4}, 20);
  const ModelStep exact(EncoderDecoder<double>(options), batch);
  const auto check_close = [&](const auto& step, double tolerance) {
    CHECK(difference(step.pass.logits, exact.pass.logits) < tolerance * magnitude(exact.pass.logits));
    CHECK(difference(step.gradients, exact.gradients) < tolerance * magnitude(exact.gradients));
  };
  check_close(ModelStep(EncoderDecoder<float>(options), batch), 1e-5);
  check_close(ModelStep(EncoderDecoder<bfloat16>(options), batch), 0.03);
}

TEST_CASE("two members of a batch get the loss of one process, and gradients that sum to its") {
  const auto model = random_model<double>(noisy_model());
  const Index cut = GENERATE(0, 1);
  const ModelStep whole(model, ragged_batch({0, 3}, 6));
  List<ModelWeights> gradients(2, model.zero_gradients());
  List<double> losses(2);
  ThreadGroup::run(2, [&](Index member, Context& context) {
    ModelPass<double> pass;
    losses[member] = model
                         .forward(ragged_batch(member == 0 ? Range{0, cut} : Range{cut, 3}, 6),
                                  training(1, 0), pass, context)
                         .total;
    model.backward(pass, gradients[member], context);
  });
  Values sum = values_of(gradients[0]);
  const Values rest = values_of(gradients[1]);
  for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += rest[i];
  CHECK(difference(losses, Values(2, whole.pass.losses.total)) < 1e-12);
  CHECK(difference(sum, whole.gradients) < 1e-12);
}

TEST_CASE("frozen parameters get no gradient, and the others' are as before") {
  const auto model = random_model<float>(noisy_model());
  const ModelStep all(model, ragged_batch({0, 2}, 5));
  const bool trains_experts = GENERATE(false, true);
  const auto is_trained = [&](const Parameter& parameter) {
    return (parameter.expert >= 0) == trains_experts;
  };
  ModelWeights some = model.zero_gradients(is_trained);
  Context context;
  model.backward(all.pass, some, context);
  const auto expected = tensors_of(all.gradients);
  Index next = 0;
  for_each_parameter(some, [&](const Parameter& parameter, const Tensor& gradient) {
    INFO(parameter.path.str());
    REQUIRE(gradient.has_values() == is_trained(parameter));
    if (gradient.has_values()) CHECK(difference(gradient, *expected[next]) == 0);
    ++next;
  });
}

TEST_CASE("a batch without labels teaches the decoder nothing, and one without inputs is finite") {
  const auto model = random_model<float>(noisy_model());
  const ModelStep empty(model, Batch());
  CHECK(empty.pass.losses.total == 0);
  CHECK(magnitude(empty.gradients) == 0);

  Batch no_labels;
  no_labels.add(List<Token>{3, 4}, List<Token>{ignored_label});
  CHECK(magnitude(ModelStep(model, no_labels).gradients.decoder) == 0);

  Batch no_inputs;
  no_inputs.add({}, List<Token>{3, 4});
  const ModelStep step(model, no_inputs);
  CHECK(std::isfinite(magnitude(step.gradients)));
  CHECK(magnitude(step.gradients.encoder) == 0);
}

TEST_CASE("a warm model step allocates nothing, even when the routing changes") {
  const auto model = random_model<float>(noisy_model(24, 40));
  ModelWeights gradients = model.zero_gradients();
  Context context({.threads = 2});
  ModelPass<float> pass;
  for (Index step = 0; step < 10; ++step) {
    const Batch batch = ragged_batch({0, 3}, 20, static_cast<std::uint64_t>(step));
    const std::int64_t allocations = allocations_in([&] {
      clear(gradients, context);
      model.forward(batch, training(1, step), pass, context);
      model.backward(pass, gradients, context);
    });
    CHECK((allocations == 0) == (step > 0));
  }
}

TEST_CASE("one model serves many threads, with or without keeping activations") {
  const auto model = random_model<float>(noisy_model(24, 40));
  const auto logits = [&](Index caller, Keep keep) {
    Context context({.threads = 2});
    ModelPass<float> pass;
    for (int call = 0; call < 5; ++call)
      model.forward(ragged_batch({caller, caller + 2}, 20), evaluation, pass, context, keep);
    return pass.logits;
  };
  List<Matrix<float>> results(4);
  {
    std::vector<std::jthread> callers;
    callers.reserve(4);
    for (Index i = 0; i < 4; ++i) callers.emplace_back([&, i] { results[i] = logits(i, Keep::results); });
  }
  for (Index i = 0; i < 4; ++i) CHECK(difference(results[i], logits(i, Keep::activations)) == 0);
}

TEST_CASE("a packed model computes what the plain one does, and refuses a backward pass") {
  const auto plain = random_model<float>(noisy_model(24, 40));
  Context context;
  const EncoderDecoder<float> model(plain.options(), packed(plain.weights(), DType::float32, context));
  const Batch batch = ragged_batch({1, 3}, 20);
  ModelPass<float> expected;
  ModelPass<float> pass;
  plain.forward(batch, evaluation, expected, context);
  model.forward(batch, evaluation, pass, context);
  CHECK(difference(pass.logits, expected.logits) < 1e-4);
  ModelWeights gradients = model.zero_gradients();
  CHECK_THROWS_WITH(model.backward(pass, gradients, context), names("backward: shared.weight is packed"));
  CHECK(magnitude(gradients) == 0);
}

TEST_CASE("the shapes of switch-base-8 give its parameter count") {
  const ModelOptions base{32128, {.d_model = 768, .d_ff = 3072, .heads = 12, .experts = 8}, {12}, {12}};
  CHECK(count_parameters(ModelWeights::declare(base)) == 619'339'008);
}

TEST_CASE("bad input to a model is named") {
  const auto make = [](void (*spoil)(ModelOptions&)) {
    ModelOptions options = noisy_model();
    spoil(options);
    return EncoderDecoder<float>(options);
  };
  CHECK_THROWS_WITH(make([](ModelOptions& o) { o.vocabulary = 0; }),
                    names("the vocabulary must be at least 1"));
  CHECK_THROWS_WITH(make([](ModelOptions& o) { o.decoder.blocks = 0; }),
                    names("the decoder needs at least 1 block"));
  CHECK_THROWS_WITH(make([](ModelOptions& o) { o.encoder.sparse = List<Index>{2}; }),
                    names("sparse block 2 is not among the encoder's 2"));
  CHECK_THROWS_WITH(make([](ModelOptions& o) { o.block.experts = 0; }), names("experts must be at least 1"));
  CHECK_THROWS_WITH(make([](ModelOptions& o) { o.block.dropout = 1; }), names("dropout must be in [0, 1)"));
  CHECK_THROWS_WITH(make([](ModelOptions& o) { o.block.norm_epsilon = 0; }), names("norm_epsilon"));
  CHECK_THROWS_WITH(make([](ModelOptions& o) { o.block.positions.max_distance = 2; }), names("max_distance"));

  auto model = random_model<float>(noisy_model());
  CHECK_THROWS_WITH(model.set_options(noisy_model(4, 6)),
                    names("encoder.block.0.layer.1.mlp.wi.weight of shape [6, 4]"));
  Context context;
  ModelPass<float> pass;
  const auto forward = [&](Token input, Token label) {
    Batch batch;
    batch.add(List<Token>{input}, List<Token>{label});
    model.forward(batch, evaluation, pass, context, Keep::results);
  };
  CHECK_THROWS_WITH(forward(11, 1), names("token id 11 in sequence 0 is outside the vocabulary of 11"));
  CHECK_THROWS_WITH(forward(-1, 1), names("token id -1"));
  CHECK_THROWS_WITH(forward(1, 11), names("label 11 is outside the vocabulary"));
  forward(1, 1);
  ModelWeights gradients = model.zero_gradients();
  CHECK_THROWS_WITH(model.backward(pass, gradients, context), names("kept the activations"));
}

}  // namespace
}  // namespace switchyard::test
