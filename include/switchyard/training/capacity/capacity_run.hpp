// What a comparison of capacities asks, and what it finds for each.
#pragma once

#include <functional>
#include <optional>

#include <switchyard/training/capacity/estimate.hpp>
#include <switchyard/training/experiments/step_times.hpp>
#include <switchyard/training/runs/history.hpp>

namespace switchyard {

struct CapacityRun {
  Capacity capacity = dropless();
  Group group = Group::batch;
  Evaluation heldout{};  ///< At this capacity, with the batch size of training, over all seeds.
  StepTimes times{};
  std::optional<double> initial_loss{};  ///< Held out, before training. This and `history` need training.
  History history{};                     ///< Of the first seed, from the end of its trunk.
  List<CrossEntropy> losses{};           ///< For each seed, or in a trained model for each batch.
  Estimate cost{};                       ///< The loss that it adds to that of dropless routing.
  bool looks_ahead = false;              ///< Later labels leak into its loss.

  [[nodiscard]] bool is_dropless() const { return capacity.kind() == Capacity::Kind::dropless; }
};

struct CapacitySweep {
  /// In on_step(), for the steps that all capacities share.
  static constexpr Index trunk = -1;

  List<Capacity> capacities{factor(1), factor(1.25), factor(2), dropless()};
  Index evaluation_examples = 512;
  std::function<void(Index run, const StepReport&)> on_step{};  ///< From one thread at a time.
  Index seeds = 1;
  Index trunk_steps = 0;  ///< The first steps are dropless, and are taken once for all capacities.
  std::function<void(const std::string& what)> on_evaluation{};  ///< Before each pass over a trained model.

  /// `capacities`, and behind them dropless if they lack it: each cost is measured against that.
  [[nodiscard]] List<Capacity> with_baseline() const {
    require(!capacities.empty(), "capacity", "there is no capacity to compare");
    List<Capacity> all = capacities;
    if (!std::ranges::contains(all, dropless())) all.push_back(dropless());
    return all;
  }
};

namespace detail {

inline ModelOptions at_capacity(ModelOptions options, const Capacity& capacity) {
  require(options.has_switch_layers(), "capacity",
          "the model has no Switch layer, and so no capacity to vary");
  options.set_capacity(capacity);
  options.block.routing.fixed_shape = false;
  return options;
}

/// Sets each run's cost, and keeps those that `sweep` asks for.
inline List<CapacityRun> against_dropless(List<CapacityRun> runs, const CapacitySweep& sweep) {
  const List<CrossEntropy> baseline = std::ranges::find_if(runs, &CapacityRun::is_dropless)->losses;
  for (CapacityRun& run : runs)
    run.cost = run.is_dropless() ? Estimate{0, 0} : added_loss(run.losses, baseline);
  runs.resize(sweep.capacities.size());
  return runs;
}

}  // namespace detail
}  // namespace switchyard
