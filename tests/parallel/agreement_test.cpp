// Each rank also does the one-process computation, and compares its own share with that.
#include <switchyard/layers/switch_layer.hpp>
#include <switchyard/models/generate_across.hpp>
#include <switchyard/models/prepare.hpp>
#include <switchyard/training/run.hpp>

#include "parallel/ranks.hpp"
#include "support/causality.hpp"
#include "support/small_decoder.hpp"
#include "support/small_training.hpp"
#include "support/values.hpp"

namespace switchyard::test {
namespace {

Batch own_batch(Index sequences, Context& context) {
  const Range own = own_sequences(sequences, context);
  Batch batch;
  batch.clear(own.begin);
  for (Index i = own.begin; i < own.end; ++i) reversals(100).add(i, {}, batch);
  return batch;
}

/// Sums each gradient over the ranks that hold it, as an optimizer does.
ModelWeights gradients_of(const EncoderDecoder<double>& model, Index sequences, ModelPass<double>& pass,
                          Context& context) {
  ModelWeights gradients = model.zero_gradients();
  model.forward(own_batch(sequences, context), training(3, 1), pass, context);
  model.backward(pass, gradients, context);
  for_each_parameter(gradients, [&](const Parameter& parameter, Tensor& tensor) {
    holders_of(parameter.expert >= 0, context)
        .sum(std::span(tensor.edit<double>().data, static_cast<std::size_t>(tensor.size())));
  });
  return gradients;
}

TEST_CASE("every layout drops the same tokens and finds the same losses and gradients") {
  ModelOptions options = small_model();
  options.block.activation = Activation::gated_gelu;
  options.block.router_bias = true;
  options.block.routing = GENERATE(
      RoutingOptions{.capacity = factor(0.8), .z_weight = 0.1},
      RoutingOptions{.capacity = factor(0.8), .top_k = 2, .renormalize = true},
      RoutingOptions{.capacity = factor(0.8), .reroute_rounds = 2},
      RoutingOptions{.capacity = factor(0.8), .top_k = 2, .priority = Priority::gate},
      RoutingOptions{.capacity = factor(0.8), .priority = Priority::probability, .reroute_rounds = 1},
      RoutingOptions{.capacity = slots(1),
                     .group = Group::sequence,
                     .priority = Priority::probability,
                     .fixed_shape = true});
  const Index sequences = GENERATE(11, 1);  // an uneven batch, and one that leaves ranks without tokens
  const ModelWeights weights = random_weights<double>(ModelWeights::declare(options), 1);
  Context alone({.threads = 1});
  ModelPass<double> expected;
  const ModelWeights slopes = gradients_of({options, weights}, sequences, expected, alone);
  ModelRouting expected_routing;
  expected_routing.add(expected);
  if (sequences > 1) CHECK(expected_routing.pooled().dropped() > 0);

  for_each_layout([&](Rank& rank) {
    ModelPass<double> pass;
    const ModelWeights found = gradients_of({options, share_of(weights, rank.partition()), rank.partition()},
                                            sequences, pass, rank.context);
    CHECK(pass.losses.total == Approx(expected.losses.total).epsilon(1e-12));
    CHECK(difference(found, share_of(slopes, rank.partition())) < 1e-11);
    ModelRouting routing;
    routing.add(pass);
    CHECK(routing.pooled().load == expected_routing.pooled().load);
    CHECK(routing.pooled().slots == expected_routing.pooled().slots);
  });
}

TEST_CASE("no layout lets a decoder see later labels") {
  const Group group = GENERATE(Group::batch, Group::sequence);
  for_each_layout([&](Rank& rank) {
    for (const RoutingOptions& routing : every_routing(group)) {
      const bool is_refused = group == Group::batch && routing.fixed_shape;
      if (!is_refused) CHECK(count_leaks(routing, evaluation, rank.context) == 0);
    }
  });
}

TEST_CASE("every layout takes the same ten optimizer steps, from the same initial weights") {
  ModelOptions model = small_model();
  model.block.d_model = 128;  // so that Adafactor factors the experts
  model.block.d_ff = 130;
  TrainerOptions options{
      .optimizer = optimizer_named(GENERATE("adamw", "adafactor")), .batch_size = 7, .accumulation = 2};
  options.optimizer.clip_norm = 0.5;
  const DataSplit data = hold_out(reversals(220));
  const auto ten_steps = [&](Trainer<double>& trainer) {
    Values figures;
    for (int step = 0; step < 10; ++step) {
      const StepReport report = trainer.step(data.training);
      figures.insert(figures.end(), {report.loss, report.balance_loss, report.gradient_norm,
                                     report.routing.pooled().dropped_share()});
    }
    figures.push_back(evaluate(trainer.model(), data.heldout, 5, trainer.context()).cross_entropy.mean());
    return figures;
  };
  Context alone({.threads = 1});
  Trainer<double> expected(model, options, alone);
  const Values figures = ten_steps(expected);
  CHECK(figures[2] > options.optimizer.clip_norm);

  for_each_layout([&](Rank& rank) {
    Trainer<double> trainer(model, options, rank.context);
    CHECK(difference(ten_steps(trainer), figures) < 1e-9);
    CHECK(difference(trainer.weights(), share_of(expected.weights(), rank.partition())) < 1e-9);
    CHECK(count_parameters(trainer.weights()) == summarize(model, rank.partition()).parameters);
  });
}

TEST_CASE("every layout trains and saves a decoder-only model as one process does, selection bias included") {
  const ModelOptions model = small_decoder(GENERATE(QueryKeyNorm::each_head, QueryKeyNorm::all_heads));
  const TrainerOptions options{
      .optimizer = optimizer_named("adamw"), .batch_size = 5, .accumulation = 2, .bias_rate = 0.02};
  const Dataset texts{50, [](Index i, RandomStream, Batch& batch) {
                        batch.add_continuation(random_text(i % 3, -i), random_text(3 + i % 7, i));
                      }};
  Context alone({.threads = 1});
  Trainer<double> expected(model, options, alone);
  while (expected.steps() < 5) expected.step(texts);
  CHECK(magnitude(expected.weights().decoder.blocks[1].sparse.router.selection_bias) > 0.01);
  for_each_layout([&](Rank& rank) {
    Trainer<double> trainer(model, options, rank.context);
    while (trainer.steps() < 5) trainer.step(texts);
    const SharedFolder folder;
    save_model(folder.path(), model, trainer.weights(), rank.context);
    rank.context.group(&Team::all).wait_for_all();
    CHECK(difference(load_model<double>(folder.path()).weights(), expected.weights()) < 1e-8);
  });
}

TEST_CASE("every layout takes its share of packed weights, and keeps their values") {
  const ModelOptions options = small_model();
  Context alone({.threads = 1});
  const ModelWeights weights =
      packed(random_weights<float>(ModelWeights::declare(options), 1), DType::bfloat16, alone);
  const bool packs = GENERATE(false, true);
  for_each_layout([&](Rank& rank) {
    const auto own = prepared(EncoderDecoder<float>(options, weights), {.pack = packs}, rank.context);
    CHECK(is_packed(own.weights()) == packs);
    CHECK(difference(unpacked(own.weights(), alone), share_of(unpacked(weights, alone), rank.partition())) ==
          0);
  });
}

TEST_CASE("every layout generates what one process does, however early some ranks' texts end") {
  const ModelOptions options = GENERATE(small_model(), small_decoder());
  GenerateOptions how{.max_new_tokens = 9, .beams = GENERATE(1, 3)};
  if (how.beams == 1) how.sampling = Sampling{.temperature = 2};
  const ModelWeights weights = random_weights<double>(ModelWeights::declare(options), 1);
  TokenSequences prompts;
  // One prompt leaves the other ranks with none.
  for (const Index length : GENERATE(List<Index>{3, 1, 3, 7, 2}, List<Index>{4}))
    prompts.add(random_text(length, 0));
  Context alone({.threads = 1});
  const Generated expected = generate(EncoderDecoder<double>(options, weights), prompts, how, alone);
  for_each_layout([&](Rank& rank) {
    const EncoderDecoder<double> model(options, share_of(weights, rank.partition()), rank.partition());
    const Generated found =
        generate_across(model, rank.team.rank() == 0 ? prompts : TokenSequences(), how, rank.context);
    CHECK(found.tokens == expected.tokens);
    CHECK(found.finish_reasons == expected.finish_reasons);
  });
}

TEST_CASE("bfloat16 tokens travel between ranks") {
  Context alone({.threads = 1});
  const double expected = Trainer<bfloat16>(small_model(), {}, alone).step(reversals(100)).loss;
  for_each_layout([&](Rank& rank) {
    CHECK(Trainer<bfloat16>(small_model(), {}, rank.context).step(reversals(100)).loss ==
          Approx(expected).epsilon(1e-2));
  });
}

TEST_CASE("an expert's gradient does not grow with the ranks, and the clipping norm sees remote experts") {
  if (world_size() != 2) return;
  Rank rank({.expert = 2});
  const SwitchOptions options{
      .d_model = 1, .d_ff = 1, .experts = 2, .routing = {.capacity = dropless(), .balance_weight = 0}};
  SwitchWeights whole = SwitchWeights::declare(options);
  for_each_parameter(whole,
                     [](const Parameter&, Tensor& tensor) { tensor = tensor_of(matrix_of<double>({{1}})); });
  whole.router.weight = tensor_of(matrix_of<double>({{100}, {0}}));  // expert 0, with a gate of 1
  SwitchLayer<double> layer(options, share_of(whole, rank.partition()), rank.partition());
  SwitchWeights gradients = layer.zero_gradients();

  // y = w·x, with x = 1 on rank 0 and 3 on rank 1, and the mean of y as the loss.
  const bool is_first = rank.team.rank() == 0;
  const auto pass =
      layer.forward(matrix_of<double>({{is_first ? 1.0 : 3.0}}), evaluation, {.context = &rank.context});
  layer.backward(pass, matrix_of<double>({{0.5}}), gradients, &rank.context);
  Tensor& own = gradients.experts[rank.team.rank()].wo;
  CHECK(own(0, 0) == Approx(is_first ? 2 : 0));

  clear(gradients, rank.context);
  own.edit<double>()(0, 0) = is_first ? 3 : 4;
  gradients.router.weight.edit<double>()(0, 0) = 6;  // 12, once summed
  CHECK(Optimizer<double>({}, gradients, whole, rank.partition())
            .step(layer.weights(), gradients, rank.context) == Approx(13));
}

}  // namespace
}  // namespace switchyard::test
