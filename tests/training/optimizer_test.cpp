#include <numeric>

#include <switchyard/io/formats/json.hpp>
#include <switchyard/layers/switch.hpp>

#include "support/catch.hpp"
#include "support/small_training.hpp"
#include "support/values.hpp"

namespace switchyard::test::optimizers {

/// As in tests/reference/optimizer_losses.py, like the two functions after it.
double scattered(Index i) {
  const double value = 1000 * std::sin(static_cast<double>(i));
  return value - std::floor(value);
}

ModelWeights scattered_weights(const ModelOptions& options) {
  ModelWeights weights = with_zeros(ModelWeights::declare(options), DType::float32);
  for_each_parameter(weights, [](const Parameter& parameter, Tensor& tensor) {
    const std::string name = parameter.path.str();
    const Index start = 1000 * std::accumulate(name.begin(), name.end(), Index{0});
    for (Index i = 0; i < tensor.size(); ++i) {
      const double value = 2 * scattered(start + i) - 1;
      tensor.edit<float>().data[i] =
          static_cast<float>(parameter.is_vector() ? 1 + value / 4 : value / std::sqrt(tensor.cols()));
    }
  });
  return weights;
}

Batch scattered_batch(Index step) {
  Batch batch;
  for (Index s = 0; s < 4; ++s) {
    List<Token> tokens;
    for (Index i = 0; i < 6; ++i)
      tokens.push_back(static_cast<Token>(2 + 22 * scattered(100 * (step % 3) + 6 * s + i)));
    batch.add(tokens, std::vector(tokens.rbegin(), tokens.rend()));
  }
  return batch;
}

TEST_CASE("twenty steps of each optimizer follow PyTorch's losses") {
  const std::string name = GENERATE("adamw", "adafactor");
  const auto expected =
      JsonObject::read(SWITCHYARD_SOURCE_DIR "/tests/reference/optimizer_losses.json").at(name).get<Values>();
  const ModelOptions model{24,
                           {.d_model = 128,
                            .d_ff = 136,
                            .heads = 3,
                            .d_kv = 8,
                            .experts = 4,
                            .routing = {.capacity = dropless(), .jitter = 0}},
                           {2},
                           {2}};
  const OptimizerOptions optimizer =
      name == "adamw" ? OptimizerOptions{AdamW{}, {.rate = 1e-3}, 0.1} : optimizer_named(name);
  Context context;
  Trainer<float> trainer(model, scattered_weights(model), {optimizer}, context);
  Values losses;
  for (Index step = 0; step < 20; ++step)
    losses.push_back(trainer.step(std::array{scattered_batch(step)}).loss);
  CHECK(difference(losses, expected) < 1e-4);
  CHECK(losses.back() < losses.front() - 0.2);
}

TEST_CASE("AdamW can give T5's queries steps as much smaller as their initial values") {
  const bool scales_queries = GENERATE(false, true);
  Context context;
  Trainer<float> trainer(small_model(), {{AdamW{.scales_queries = scales_queries}, {.rate = 0.01}}}, context);
  const ModelWeights before = trainer.weights();
  trainer.step(reversals(64));
  // The first step moves each value by its rate, and d_kv is 4.
  const AttentionWeights& then = before.encoder.blocks[0].self_attention;
  const AttentionWeights& now = trainer.weights().encoder.blocks[0].self_attention;
  CHECK(difference(now.q, then.q) == Approx(scales_queries ? 0.005 : 0.01).epsilon(0.01));
  CHECK(difference(now.k, then.k) == Approx(0.01).epsilon(0.01));
}

TEST_CASE("schedules warm up, hold and decay") {
  CHECK(Schedule::paper().at(1) == Approx(0.01));
  CHECK(Schedule::paper().at(10'000) == Approx(0.01));
  CHECK(Schedule::paper().at(40'000) == Approx(1 / std::sqrt(40'000)));
  const Schedule linear{.rate = 2, .warmup = 4, .decay = Schedule::Decay::linear, .last = 7};
  Values rates;
  for (Index step = 1; step <= 8; ++step) rates.push_back(linear.at(step));
  CHECK(difference(rates, {0.5, 1, 1.5, 2, 1.5, 1, 0.5, 0}) < 1e-12);
  CHECK_THROWS_WITH(Schedule{.rate = -1}.validate(), names("learning rate"));
}

TEST_CASE("an optimizer serves a lone layer, reports the norm, and refuses gradients that are not finite") {
  const SwitchOptions options{.d_model = 2, .d_ff = 2, .experts = 2};
  SwitchWeights weights = random_weights<float>(SwitchWeights::declare(options), 1);
  SwitchWeights gradients = with_zeros(SwitchWeights::declare(options), DType::float32);
  const SwitchWeights before = weights;
  Optimizer<float> optimizer(
      {.rule = GENERATE(optimizer_named("adamw").rule, optimizer_named("adafactor").rule)}, gradients);
  Context context;

  gradients.router.weight.edit<float>()(0, 0) = not_a_number;
  CHECK_THROWS_WITH(optimizer.step(weights, gradients, context), names("not finite"));
  CHECK(difference(weights, before) == 0);

  gradients = with_zeros(SwitchWeights::declare(options), DType::float32);  // now in other memory
  gradients.router.weight.edit<float>()(0, 0) = 12;
  gradients.experts[0].wi.edit<float>()(1, 1) = 5;
  CHECK(optimizer.step(weights, gradients, context) == Approx(13));
  CHECK(weights.router.weight(0, 0) < before.router.weight(0, 0));
  CHECK(difference(weights.experts[1], before.experts[1]) == 0);

  gradients.experts.pop_back();
  CHECK_THROWS_WITH(optimizer.step(weights, gradients, context), names("gradients of 5 tensors, got 3"));
}

}  // namespace switchyard::test::optimizers
