// What a capacity factor gains and costs: the same model, data and seed at each of several capacities.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>

#include <switchyard/training/experiments/sweep_engine.hpp>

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
  const RoutingOptions& routing = model.block.routing;
  SweepOptions options{
      detail::at_capacity(model, dropless()), training, 1, {.steps = steps, .evaluate_every = steps}};
  options.model.validate();
  DataSplit split = data;
  std::tie(split.heldout, options.run.evaluation_examples) =
      in_whole_batches(data.heldout, training.batch_size, sweep.evaluation_examples);
  List<Setting> settings;
  for (const Capacity& capacity : sweep.capacities) {
    settings.push_back({model.block.experts, capacity, routing.top_k, routing.balance_weight,
                        routing.bfloat16_router ? Precision::bfloat16 : Precision::float32,
                        training.initial_scale});
  }
  Index current = 0;
  options.on_run = [&](Index setting, Index /*seed*/) { current = setting; };
  if (sweep.on_step) options.run.on_step = [&](const StepReport& report) { sweep.on_step(current, report); };

  List<SettingResult> results = detail::planned_results(settings, options);
  detail::train_settings(
      results, options, split, context, [](const Setting&, const auto& body) { body(Scalar{}); },
      detail::IfDiverged::stop);
  List<CapacityRun> runs;
  for (const SettingResult& result : results) {
    const SeedResult& run = result.runs[0];
    runs.push_back({result.setting.capacity, routing.group, run.heldout, result.times,
                    run.history.heldout_loss()[0].y, run.history});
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
  constexpr double enough_seconds = 60;
  const Stopwatch watch;
  for (Index turn = 0; turn < StepTimes::usual_turns && watch.seconds() < enough_seconds; ++turn) {
    for (CapacityRun& run : runs)
      run.times.add_evaluation_turn(model, detail::at_capacity(options, run.capacity), timed, context);
  }
  return runs;
}

}  // namespace switchyard
