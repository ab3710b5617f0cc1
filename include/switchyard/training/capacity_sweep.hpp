// What a capacity factor gains and costs: the same model, data and seed at each of several capacities.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>

#include <switchyard/training/history.hpp>
#include <switchyard/training/step_times.hpp>

namespace switchyard {

struct CapacityRun {
  Capacity capacity = dropless();
  Group group = Group::batch;
  Evaluation heldout{};  ///< At this capacity, with the batch size of training.
  double tokens_per_second = 0;
  double fixed_shape_tokens_per_second = 0;  ///< Where every expert computes all its slots.
  std::optional<double> initial_loss{};      ///< Held out, before training. This and `history` need training.
  History history{};
};

struct CapacitySweep {
  List<Capacity> capacities{factor(1), factor(1.25), factor(2), dropless()};
  Index evaluation_examples = 512;
  std::function<void(Index run, const StepReport&)> on_step{};
};

namespace detail {

inline ModelOptions at_capacity(ModelOptions options, const Capacity& capacity, bool fixed_shape) {
  require(options.has_switch_layers(), "capacity",
          "the model has no Switch layer, and so no capacity to vary");
  options.block.routing.capacity = capacity;
  options.block.routing.evaluation_capacity.reset();
  options.block.routing.fixed_shape = fixed_shape;
  return options;
}

}  // namespace detail

/// Trains a new model for `steps` at each capacity. Speeds are of whole training steps of the trained model.
template <ActivationScalar Scalar = float>
List<CapacityRun> sweep_training_capacity(const ModelOptions& model, const TrainerOptions& training,
                                          Index steps, const DataSplit& data, const CapacitySweep& sweep,
                                          Context& context) {
  require_positive(steps, "capacity", "the number of steps");
  const auto held = in_whole_batches(data.heldout, training.batch_size, sweep.evaluation_examples);
  List<CapacityRun> runs;
  for (const Capacity& capacity : sweep.capacities) {
    Trainer<Scalar> trainer(detail::at_capacity(model, capacity, false), training, context);
    const auto heldout = [&] {
      return evaluate(trainer.model(), held.first, training.batch_size, context, held.second);
    };
    CapacityRun run{.capacity = capacity,
                    .group = model.block.routing.group,
                    .initial_loss = heldout().cross_entropy.mean()};
    while (trainer.steps() < steps) {
      const StepReport report = trainer.step(data.training);
      run.history.add_step(report.step, report.loss, report.routing.pooled().dropped_share(),
                           expert_demand(report.routing));
      if (sweep.on_step) sweep.on_step(runs.size(), report);
    }
    run.heldout = heldout();
    StepTimes times;
    for (Index turn = 0; turn < StepTimes::usual_turns; ++turn) times.add_turn(trainer, data.training);
    run.tokens_per_second = times.tokens_per_second();
    run.fixed_shape_tokens_per_second = times.fixed_shape_tokens_per_second();
    runs.push_back(std::move(run));
  }
  return runs;
}

/// Evaluates a trained model at each capacity, in the groups that its options name. Speeds are of forward
/// passes.
template <ActivationScalar Scalar>
List<CapacityRun> sweep_evaluation_capacity(EncoderDecoder<Scalar> model, const Dataset& data,
                                            Index batch_size, const CapacitySweep& sweep, Context& context) {
  require_positive(batch_size, "capacity", "the batch size");
  Batch timed;
  for (Index i = 0; i < std::min(batch_size, data.size); ++i) data.add(i, RandomStream(0).at(i), timed);
  ModelPass<Scalar> pass;
  List<CapacityRun> runs;
  for (const Capacity& capacity : sweep.capacities) {
    model.set_options(detail::at_capacity(model.options(), capacity, false));
    CapacityRun run{capacity, model.options().block.routing.group,
                    evaluate(model, data, batch_size, context, sweep.evaluation_examples)};
    List<double> skipping;
    List<double> fixed;
    for (Index turn = 0; turn < 2 * StepTimes::usual_turns; ++turn) {
      const bool fixed_shape = turn % 2 == 0;
      model.set_options(detail::at_capacity(model.options(), capacity, fixed_shape));
      const Stopwatch watch;
      model.forward(timed, evaluation, pass, context, Keep::results);
      (fixed_shape ? fixed : skipping).push_back(static_cast<double>(timed.tokens()) / watch.seconds());
    }
    run.tokens_per_second = median(skipping);
    run.fixed_shape_tokens_per_second = median(fixed);
    runs.push_back(std::move(run));
  }
  return runs;
}

}  // namespace switchyard
