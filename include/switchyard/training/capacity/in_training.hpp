// What a capacity costs a model that is trained with it. Two runs from one seed drift apart by more than that
// cost. So each seed trains one dropless trunk, and a short branch from it for each capacity, on the same
// batches.
#pragma once

#include <map>
#include <mutex>

#include <switchyard/training/capacity/capacity_run.hpp>
#include <switchyard/training/run.hpp>

namespace switchyard {
namespace detail {

/// A trainer's weights and optimizer state at one step.
struct Trunk {
  Index steps = 0;
  std::map<std::string, Tensor> values{};
  double initial_loss = 0;

  template <class Scalar>
  void take_from(Trainer<Scalar>& trainer) {
    steps = trainer.steps();
    for_each_parameter(trainer.weights(), [&](const Parameter& parameter, const Tensor& tensor) {
      values[parameter.path.str()] = tensor;
    });
    trainer.for_each_moment([&](const Parameter&, const std::string& name, const Piece&, Tensor* moment) {
      values[name] = *moment;
    });
  }

  template <class Scalar, class Real = RealOf<Scalar>>
  void give_to(Trainer<Scalar>& trainer) const {
    trainer.restore(steps, [&](const std::string& name, const Piece&, MatrixView<Real> to) {
      copy(values.at(name).template values<Real>(), to);
    });
  }
};

/// Calls `body(task, its context)` for each task. A small model keeps one thread busier than it does several,
/// so such tasks run side by side.
inline void run_tasks(Index tasks, Index parameters, Context& context,
                      FunctionRef<void(Index, Context&)> body) {
  constexpr Index most_small_parameters = 10'000'000;
  if (parameters > most_small_parameters) {
    for (Index task = 0; task < tasks; ++task) body(task, context);
    return;
  }
  // The caller's context stays free, since its callbacks may use it.
  Context(context.options()).parallel_for(tasks, [&](Index task, Index /*worker*/) {
    Context own(context.options_for_one_of(tasks));
    body(task, own);
  });
}

}  // namespace detail

/// Trains a new model for `steps` at each capacity and seed, the first `sweep.trunk_steps` of them dropless.
/// Speeds are of whole training steps of the trained model.
template <ActivationScalar Scalar = float>
List<CapacityRun> sweep_training_capacity(const ModelOptions& model, const TrainerOptions& training,
                                          Index steps, const DataSplit& data, const CapacitySweep& sweep,
                                          Context& context) {
  require_positive(steps, "capacity", "the number of steps");
  require_positive(sweep.seeds, "capacity", "the number of seeds");
  require(sweep.trunk_steps >= 0 && sweep.trunk_steps < steps, "capacity", "the trunk must have from 0 to ",
          steps - 1, " steps, got ", sweep.trunk_steps);
  require(context.group(&Team::all).size() == 1, "capacity", "it runs in one process");
  const List<Capacity> capacities = sweep.with_baseline();
  const Index parameters = count_parameters(ModelWeights::declare(detail::at_capacity(model, dropless())));
  DataSplit split = data;
  Index examples = 0;
  // The costs are small beside the noise of a few spans, so a text may come again with other spans.
  const Dataset heldout = repeated(data.heldout, checked_product(data.heldout.size, 3));
  std::tie(split.heldout, examples) =
      in_whole_batches(heldout, training.batch_size, sweep.evaluation_examples);

  const auto under_seed = [&](Index seed) {
    TrainerOptions options = training;
    options.seed += static_cast<std::uint64_t>(seed);
    return options;
  };
  std::mutex reporting;
  const auto train_until = [&](Index last, Index run, Trainer<Scalar>& trainer) {
    const auto report = [&](const StepReport& step) {
      const std::scoped_lock one_at_a_time(reporting);
      if (sweep.on_step) sweep.on_step(run, step);
    };
    try {
      return detail::run_steps(
          trainer, split,
          {.steps = last, .evaluate_every = last, .evaluation_examples = examples, .on_step = report});
    } catch (const NotFinite& error) {
      throw NotFinite(concat("capacity: seed ", trainer.options().seed,
                             " has diverged, so try a lower learning rate (", error.what(), ")"));
    }
  };

  List<detail::Trunk> trunks(sweep.seeds);
  detail::run_tasks(sweep.seeds, parameters, context, [&](Index seed, Context& own) {
    Trainer<Scalar> trainer(detail::at_capacity(model, dropless()), under_seed(seed), own);
    trunks[seed].initial_loss =
        (sweep.trunk_steps > 0
             ? train_until(sweep.trunk_steps, CapacitySweep::trunk, trainer).history.heldout_loss()[0].y
             : evaluate(trainer.model(), split.heldout, training.batch_size, own, examples)
                   .cross_entropy.mean());
    trunks[seed].take_from(trainer);
  });

  List<RunResult> branches(checked_product(sweep.seeds, capacities.size()));
  List<ModelWeights> trained(capacities.size());  // by the first seed
  detail::run_tasks(branches.size(), parameters, context, [&](Index task, Context& own) {
    const Index seed = task / capacities.size();
    const Index run = task % capacities.size();
    Trainer<Scalar> trainer(detail::at_capacity(model, capacities[run]), under_seed(seed), own);
    trunks[seed].give_to(trainer);
    branches[task] = train_until(steps, run, trainer);
    if (seed == 0) trained[run] = trainer.weights();
  });

  List<CapacityRun> runs;
  for (const Capacity& capacity : capacities) {
    CapacityRun run{.capacity = capacity,
                    .group = model.block.routing.group,
                    .initial_loss = 0,
                    .history = branches[runs.size()].history,
                    .looks_ahead = model.decoder_looks_ahead()};
    for (Index seed = 0; seed < sweep.seeds; ++seed) {
      const Evaluation& found = branches[seed * capacities.size() + runs.size()].heldout.value();
      run.heldout += found;
      run.losses.push_back(found.cross_entropy);
      *run.initial_loss += trunks[seed].initial_loss / as_double(sweep.seeds);
    }
    runs.push_back(std::move(run));
  }
  runs = detail::against_dropless(std::move(runs), sweep);
  StepTimes::in_turns(runs.size(), context, [&](Index i) {
    runs[i].times.add_training_turn<Scalar>(detail::at_capacity(model, capacities[i]), trained[i], training,
                                            data.training, context);
  });
  return runs;
}

}  // namespace switchyard
