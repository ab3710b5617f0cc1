#include <switchyard/training/capacity_report.hpp>

#include "support/catch.hpp"
#include "support/small_decoder.hpp"
#include "support/small_training.hpp"
#include "support/temporary_folder.hpp"
#include "support/values.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("a capacity sweep trades drops for slots, and keeps earlier results") {
  Context context;
  const auto runs =
      sweep_training_capacity(small_model(), {optimizer_named("adamw")}, 30, hold_out(reversals(2000)),
                              {.capacities = {factor(0.5), factor(2), dropless()}}, context);
  const auto routing = [&](Index run) { return runs[run].heldout.routing.pooled(); };
  CHECK(routing(0).dropped_share() > 0.45);
  CHECK(routing(1).dropped_share() < routing(0).dropped_share());
  CHECK(routing(2).dropped() == 0);
  CHECK(routing(2).slot_use() == Approx(1.0 / 5));
  CHECK(runs[1].heldout.cross_entropy.mean() < *runs[1].initial_loss);
  CHECK(runs[1].history.loss().size() == 30);
  CHECK(to_json(runs)[0]["capacity_factor"] == 0.5);
  CHECK(to_json(runs)[2]["capacity_factor"].is_null());

  const TemporaryFolder folder;
  folder.write("capacity.csv", "earlier");
  write_capacity_report(folder.path(), runs);
  CHECK(MappedFile(folder.path() / "earlier-1/capacity.csv").text() == "earlier");
  CHECK(MappedFile(folder.path() / "capacity.csv")
            .text()
            .starts_with("setting,capacity_factor,group,rounding,capacity,"));
}

TEST_CASE("a branch goes on from its trunk as an unbroken run would, and its cost is taken in pairs") {
  Context context;
  const TrainerOptions how{.optimizer = optimizer_named("adamw"), .seed = 5};
  const DataSplit data = hold_out(reversals(2000));
  // Five experts at a factor of 5 have room for every token.
  const auto runs = sweep_training_capacity(
      small_model(), how, 12, data,
      {.capacities = {factor(0.3), factor(5)}, .evaluation_examples = 32, .seeds = 3, .trunk_steps = 8},
      context);
  REQUIRE(runs.size() == 2);
  CHECK(runs[1].cost.mean == 0);
  CHECK(runs[1].cost.margin == 0);
  CHECK(runs[0].cost.margin > 0);
  CHECK(runs[0].cost.mean ==
        Approx(runs[0].heldout.cross_entropy.mean() - runs[1].heldout.cross_entropy.mean()));

  ModelOptions model = small_model();
  model.set_capacity(dropless());
  Trainer<float> unbroken(model, how, context);
  while (unbroken.steps() < 8) unbroken.step(data.training);
  model.set_capacity(factor(0.3));
  unbroken.set_model_options(model);
  REQUIRE(runs[0].history.loss().size() == 4);
  for (const Point& point : runs[0].history.loss())
    CHECK(point.y == Approx(unbroken.step(data.training).loss).epsilon(1e-6));
}

TEST_CASE("a trained model's study has each way of filling, and spends no more slots unevenly") {
  Context context;
  ModelOptions options = small_decoder();
  options.decoder.sparse = List<Index>{0, 1};
  options.block.routing = {.top_k = 2};
  const EncoderDecoder<float> model(options, random_weights<float>(ModelWeights::declare(options), 1));
  const Dataset texts{
      32, [](Index i, RandomStream, Batch& batch) { batch.add_continuation({}, random_text(20, i)); }};
  const CapacityStudy study =
      study_trained_model(model, texts, 8, {.capacities = {factor(1), dropless()}}, context);
  const auto loss_under = [&](const ModelOptions& other) {
    return evaluate(EncoderDecoder<float>(other, model.weights()), texts, 8, context).cross_entropy.mean();
  };
  const double dropless_loss = loss_under(options);
  options.set_capacity(factor(1));
  CHECK(study.runs[0].losses.size() == 4);
  CHECK(study.runs[0].cost.mean == Approx(loss_under(options) - dropless_loss));
  CHECK(!study.runs[0].looks_ahead);

  REQUIRE(study.uneven.size() == 1);
  ModelOptions uneven = options;
  uneven.set_capacities(study.uneven[0].factors);
  CHECK(study.uneven[0].run.cost.mean == Approx(loss_under(uneven) - dropless_loss));
  CHECK(study.uneven[0].run.heldout.routing.pooled().slots <= study.runs[0].heldout.routing.pooled().slots);

  REQUIRE(study.fillings.size() == 3);
  for (const CapacityVariant& filling : study.fillings) CHECK(filling.run.looks_ahead);
  options.block.routing.filling = Filling::look_ahead;
  CHECK(study.fillings[0].run.cost.mean == Approx(loss_under(options) - dropless_loss));
  // No capacity changes what the first layer's tokens ask for.
  CHECK(study.layers[0](factor(1)).dropped() == study.runs[0].heldout.routing.layers[0].statistics.dropped());
}

}  // namespace
}  // namespace switchyard::test
