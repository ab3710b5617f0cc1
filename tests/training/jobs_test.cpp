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

TEST_CASE("a run resumes with the AdamW that was usual when it began") {
  const OptimizerOptions began =
      GENERATE(plain_adamw(16), usual_optimizer(Stage::pretraining, Rule::adamw, 16));
  const TemporaryFolder folder;
  runs::run({.folder = folder.path(), .steps = 1}, {began});
  const OptimizerOptions usual =
      usual_optimizer_for_run(Stage::pretraining, Rule::adamw, 16, folder.path() / "checkpoint-1");
  CHECK(runs::run({.folder = folder.path(), .steps = 2, .if_exists = IfExists::resume}, {usual}).first_step ==
        1);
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
