// What a capacity factor gains and costs: the same model, data and seed at each of several capacities.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>

#include <switchyard/training/experiments/step_times.hpp>
#include <switchyard/training/runs/history.hpp>

namespace switchyard {

struct CapacityRun {
  Capacity capacity = dropless();
  Group group = Group::batch;
  Evaluation heldout{};  ///< At this capacity, with the batch size of training.
  StepTimes times{};
  std::optional<double> initial_loss{};  ///< Held out, before training. This and `history` need training.
  History history{};
};

struct CapacitySweep {
  List<Capacity> capacities{factor(1), factor(1.25), factor(2), dropless()};
  Index evaluation_examples = 512;
  std::function<void(Index run, const StepReport&)> on_step{};
};

namespace detail {

inline ModelOptions at_capacity(ModelOptions options, const Capacity& capacity) {
  require(options.has_switch_layers(), "capacity",
          "the model has no Switch layer, and so no capacity to vary");
  options.block.routing.capacity = capacity;
  options.block.routing.evaluation_capacity.reset();
  options.block.routing.fixed_shape = false;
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
  List<ModelWeights> trained;
  for (const Capacity& capacity : sweep.capacities) {
    Trainer<Scalar> trainer(detail::at_capacity(model, capacity), training, context);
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
    runs.push_back(std::move(run));
    trained.push_back(trainer.weights());
  }
  for (Index turn = 0; turn < StepTimes::usual_turns; ++turn) {
    for (Index i = 0; i < runs.size(); ++i) {
      runs[i].times.add_training_turn<Scalar>(detail::at_capacity(model, runs[i].capacity), trained[i],
                                              training, data.training, context);
    }
  }
  return runs;
}

/// Evaluates a trained model at each capacity, in the groups that its options name. Speeds are of forward
/// passes.
template <ActivationScalar Scalar>
List<CapacityRun> sweep_evaluation_capacity(EncoderDecoder<Scalar> model, const Dataset& data,
                                            Index batch_size, const CapacitySweep& sweep, Context& context) {
  const auto [examples, count] = in_whole_batches(data, batch_size, sweep.evaluation_examples);
  const ModelOptions options = model.options();
  List<CapacityRun> runs;
  for (const Capacity& capacity : sweep.capacities) {
    model.set_options(detail::at_capacity(options, capacity));
    runs.push_back(
        {capacity, options.block.routing.group, evaluate(model, examples, batch_size, context, count)});
  }
  Batch timed;
  for (Index i = 0; i < batch_size; ++i) examples.add(i, RandomStream(0).at(i), timed);
  for (Index turn = 0; turn < StepTimes::usual_turns; ++turn) {
    for (CapacityRun& run : runs)
      run.times.add_evaluation_turn(model, detail::at_capacity(options, run.capacity), timed, context);
  }
  return runs;
}

}  // namespace switchyard
