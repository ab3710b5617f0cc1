#include <switchyard/training/jobs.hpp>
#include <switchyard/training/upcycle.hpp>

#include "support/catch.hpp"
#include "support/small_decoder.hpp"
#include "support/small_training.hpp"
#include "support/temporary_folder.hpp"
#include "support/values.hpp"
#include "training/small_run.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("other routing keeps an upcycled model's loss, unless the caller sets the gate scale") {
  Context context;
  EncoderDecoder<float> model =
      upcycle(EncoderDecoder<float>(small_model().dense()), {.experts = 4}, context);
  const auto loss = [&] { return evaluate(model, reversals(8), 8, context).cross_entropy.mean(); };
  const double before = loss();
  RoutingOptions routing{.top_k = 2, .selection_bias = true};
  CHECK(reroute(model, routing) == GateFit::rescaled);
  CHECK(model.options().block.routing.gate_scale == 0.5);
  CHECK(loss() == Approx(before).epsilon(1e-4));
  CHECK(reroute(model, routing, 3) == GateFit::kept);
  CHECK(loss() != Approx(before).epsilon(1e-4));
  routing.scoring = Scoring::sigmoid;
  CHECK(reroute(model, routing) == GateFit::lost);
}

TEST_CASE("a run resumes with the optimizer that it began with") {
  const OptimizerOptions began =
      GENERATE(plain_adamw(16), usual_optimizer(Stage::pretraining, Rule::adamw, 16),
               usual_optimizer(Stage::distillation, Rule::adafactor, 16),
               OptimizerOptions{AdamW{0.5, 0.6, 1e-3}, ending_at(40, 0.1), 0.2, 3, true});
  const TemporaryFolder folder;
  runs::run({.folder = folder.path(), .steps = 1}, {began});
  const OptimizerOptions stored = optimizer_of_run(folder.path() / "checkpoint-1");
  CHECK(
      runs::run({.folder = folder.path(), .steps = 2, .if_exists = IfExists::resume}, {stored}).first_step ==
      1);
}

TEST_CASE("a narrow model pre-trains at a higher rate, until the paper's schedule falls below that") {
  const auto rate = [](Index d_model, Index step) {
    return usual_optimizer(Stage::pretraining, Rule::adafactor, d_model).schedule.at(step);
  };
  CHECK(rate(16, 1) == Approx(0.04));
  CHECK(rate(256, 1) == Approx(0.02));
  CHECK(rate(256, 2'500) == Approx(0.02));
  CHECK(rate(256, 6'400) == Approx(1.0 / 80));
  for (const Index step : {1, 10'000, 40'000}) CHECK(rate(2048, step) == Schedule::paper().at(step));
}

TEST_CASE("a student's new networks step at the rate of pre-training, and the rest at that of fine-tuning") {
  const Rule rule = GENERATE(Rule::adafactor, Rule::adamw);
  Context context;
  const EncoderDecoder<float> teacher(small_model());
  const auto after_a_step = [&](const OptimizerOptions& optimizer) {
    Job<float> job = distillation_job(teacher, 0.25, context);
    Trainer<float> student(job.model, std::move(*job.weights), {optimizer}, context);
    student.step(reversals(16));
    return student.weights();
  };
  const ModelWeights usual = after_a_step(usual_optimizer(Stage::distillation, rule, 16));
  OptimizerOptions one_rate = usual_optimizer(Stage::finetuning, rule, 16);
  const ModelWeights slow = after_a_step(one_rate);
  one_rate.schedule.rate = usual_optimizer(Stage::pretraining, rule, 16).schedule.rate;
  const ModelWeights fast = after_a_step(one_rate);
  const auto network = [](const ModelWeights& of, Index block) { return of.encoder.blocks[block].dense.wo; };
  CHECK(difference(network(usual, 0), network(slow, 0)) == 0);
  CHECK(difference(network(usual, 1), network(fast, 1)) < 1e-6);
  CHECK(difference(network(slow, 1), network(fast, 1)) > 1e-3);
}

TEST_CASE("fine-tuning adds dropout to an encoder-decoder alone, and a student has no shared expert") {
  CHECK(finetuning_job(EncoderDecoder<float>(small_model())).model.block.expert_dropout == 0.4);
  const DecoderOnly<float> decoder(small_decoder());
  CHECK_FALSE(finetuning_job(decoder).model.block.expert_dropout);

  Context context;
  const EncoderDecoder<float> upcycled = upcycle(EncoderDecoder<float>(small_model().dense()), {}, context);
  CHECK_FALSE(finetuning_job(upcycled).model.block.expert_dropout);
  CHECK(finetuning_job(upcycled).model.block.dropout == 0.1);

  Job<float> job = distillation_job(decoder, 0.25, context);
  Trainer<float> student(job.model, std::move(*job.weights), {}, context);
  CHECK(difference(student.weights().embedding, decoder.weights().embedding) == 0);
  CHECK(count_parameters(student.weights().decoder.blocks[1].sparse) == 0);
}

TEST_CASE("bias balancing evens out the load without a balancing loss, unless the routers are frozen") {
  ModelOptions model = small_decoder();
  model.block.routing = {.capacity = dropless(), .balance_weight = 0, .selection_bias = true};
  const Dataset texts{
      64, [](Index i, RandomStream, Batch& batch) { batch.add_continuation({}, random_text(20, i)); }};
  Context context({.threads = 1});
  const auto busiest = [&](bool frozen) {
    Trainer<float> trainer(model, {.optimizer = {AdamW{}, {.rate = 1e-9}}, .freeze_routers = frozen},
                           context);
    while (trainer.steps() < 100) trainer.step(texts);
    return evaluate(trainer.model(), texts, 64, context).routing.pooled().busiest();
  };
  const double excess = busiest(true) - 1;
  CHECK(excess > 0.5);
  CHECK(busiest(false) - 1 < excess / 2);
}

}  // namespace
}  // namespace switchyard::test
