// A whole training run: steps, held-out evaluation, metrics, plots and checkpoints.
#pragma once

#include <optional>
#include <tuple>

#include <switchyard/training/runs/run_options.hpp>
#include <switchyard/training/runs/run_store.hpp>

namespace switchyard {
namespace detail {

template <class Trainer>
Evaluation finite_evaluation(const Trainer& trainer, const Dataset& data, Index examples) {
  Evaluation result =
      evaluate(trainer.model(), data, trainer.options().batch_size, trainer.context(), examples);
  if (!is_finite(result.cross_entropy.sum)) throw NotFinite("the loss is not finite");
  return result;
}

/// The loop of every run. Without a folder, nothing is stored.
template <class Trainer>
RunResult run_steps(Trainer& trainer, const DataSplit& given, const RunOptions& options) {
  options.validate();
  RunResult result;
  std::optional<RunStore<Trainer>> store;
  if (!options.folder.empty()) store.emplace(trainer, given, options, result);
  const DataSplit& data = store ? store->data() : given;
  ProcessGroup& all = trainer.context().group(&Team::all);
  const auto evaluate_heldout = [&] {
    if (data.heldout.size == 0) return;
    const Evaluation& heldout =
        result.heldout.emplace(finite_evaluation(trainer, data.heldout, options.evaluation_examples));
    result.history.add_heldout(trainer.steps(), heldout.cross_entropy.mean());
    if (store) store->log(trainer.steps(), heldout);
    if (all.rank() == 0 && options.on_evaluation) options.on_evaluation(trainer.steps(), heldout);
  };

  result.first_step = trainer.steps();
  if (trainer.steps() == 0) evaluate_heldout();
  for (bool stopping = false; trainer.steps() < options.steps && !stopping;) {
    const StepReport report = trainer.step(data.training);
    result.heldout.reset();
    result.history.add_step(report.step, report.loss, report.routing.pooled().dropped_share(),
                            expert_demand(report.routing));
    if (store) store->log(report);
    if (all.rank() == 0 && options.on_step) options.on_step(report);
    stopping = all.total(Index{options.stop != nullptr && *options.stop ? 1 : 0}) > 0;
    const bool is_last = report.step == options.steps;
    if (is_last || report.step % options.evaluate_every == 0) evaluate_heldout();
    if (!store || !(is_last || stopping || report.step % options.save_every == 0)) continue;
    // Weights that the last update has wrecked must not replace a good checkpoint.
    std::ignore = finite_evaluation(trainer, data.training, trainer.options().batch_size);
    store->save();
  }
  result.last_step = trainer.steps();
  return result;
}

}  // namespace detail

/// However a run ends, the folder keeps its last good checkpoint. Resumed on the same instruction set and
/// layout of processes, it goes on bit for bit as an unbroken run would.
///
/// A model of your own needs `nlohmann::json to_json(const Options&)` beside its options. load_weights()
/// reads its model.safetensors.
template <class Scalar, class Model>
RunResult train(Trainer<Scalar, Model>& trainer, const DataSplit& data, const RunOptions& options) {
  require(!options.folder.empty(), "train", "a run needs a folder");
  try {
    return detail::run_steps(trainer, data, options);
  } catch (const NotFinite& error) {
    throw NotFinite(concat("train: the run has diverged after step ", trainer.steps(),
                           ", so try a lower learning rate. Any earlier checkpoint is kept (", error.what(),
                           ")"));
  }
}

}  // namespace switchyard
