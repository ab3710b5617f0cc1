// A whole training run: steps, held-out evaluation, metrics, plots and checkpoints.
#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <optional>
#include <tuple>

#include <switchyard/training/runs/metrics.hpp>
#include <switchyard/training/runs/run_folder.hpp>
#include <switchyard/training/runs/trainer_state.hpp>

namespace switchyard {

struct RunOptions {
  std::filesystem::path folder{};
  Index steps = 1000;  ///< In all, earlier ones included. A finished run can be resumed with more.
  Index evaluate_every = 250;
  Index save_every = 250;
  Index evaluation_examples = 512;
  IfExists if_exists = IfExists::refuse;
  std::optional<Tokenizer> tokenizer{};              ///< Saved with the model.
  nlohmann::json generation_settings{};              ///< Likewise. See read_generation_settings().
  nlohmann::json recipe = nlohmann::json::object();  ///< Settings of your own that a resumed run must share.
  const std::atomic<bool>* stop = nullptr;           ///< Once it is true, the run saves and returns.
  // These two are called on the first process only.
  std::function<void(const StepReport&)> on_step{};
  std::function<void(Index step, const Evaluation&)> on_evaluation{};
};

struct RunResult {
  Index first_step = 0;  ///< Above 0 for a resumed run.
  Index last_step = 0;   ///< Below RunOptions::steps for a stopped one.
  History history{};     ///< Of the whole run. On the first process only.
  /// The run began under format version 1, with routing that let its decoder see later labels.
  bool began_with_look_ahead = false;
};

namespace detail {

template <class Scalar>
class Run {
 public:
  Run(Trainer<Scalar>& trainer, const DataSplit& data, const RunOptions& options)
      : trainer_(trainer), data_(&data), options_(options), all_(trainer.context().group(&Team::all)) {
    require(!options.folder.empty(), "train", "a run needs a folder");
    require_positive(options.steps, "train", "the number of steps");
    require_positive(options.evaluate_every, "train", "the steps between evaluations");
    require_positive(options.save_every, "train", "the steps between checkpoints");
    require_positive(options.evaluation_examples, "train", "the number of held-out examples");
    if (all_.rank() == 0) {
      RunFolder::require_no_foreign_checkpoint(options.folder);
      folder_.emplace(options.folder, options.if_exists);
    }
    all_.wait_for_all();
    const std::optional<std::filesystem::path> checkpoint = RunFolder::latest_checkpoint(options.folder);
    require(all_.total(Index{checkpoint ? 1 : 0}) % all_.size() == 0, options.folder.string(),
            "only some ranks see its checkpoint: resuming needs a folder that they all share");
    const std::optional<JsonObject> state = checkpoint ? std::optional(resume(*checkpoint)) : std::nullopt;
    all_.wait_for_all();
    if (!folder_) return;
    log_.emplace(options.folder, state);
    if (checkpoint) folder_->publish(*checkpoint);
  }

  RunResult finish() {
    const Index first_step = trainer_.steps();
    if (first_step == 0) evaluate_heldout();
    for (bool stopping = false; trainer_.steps() < options_.steps && !stopping;) {
      const StepReport report = trainer_.step(data_->training);
      if (log_) log_->add(report);
      if (log_ && options_.on_step) options_.on_step(report);
      stopping = all_.total(Index{options_.stop != nullptr && *options_.stop ? 1 : 0}) > 0;
      const bool is_last = report.step == options_.steps;
      if (is_last || report.step % options_.evaluate_every == 0) evaluate_heldout();
      if (is_last || stopping || report.step % options_.save_every == 0) save();
    }
    if (log_ && trainer_.steps() == first_step) log_->write_plots();
    return {first_step, trainer_.steps(), log_ ? log_->history() : History(), began_with_look_ahead_};
  }

 private:
  [[nodiscard]] nlohmann::json recipe() const {
    nlohmann::json all = recipe_of(trainer_, data_->training);
    all.update(options_.recipe);
    return all;
  }

  /// Returns the checkpoint's training.json.
  JsonObject resume(const std::filesystem::path& checkpoint) {
    JsonObject state = read_checkpoint_notes(checkpoint);
    data_ = &split_of_recipe(state.at("recipe"), *data_);
    require_same_recipe(state.at("recipe"), recipe(), options_.folder);
    if (folder_) {
      const CheckpointFolder saved = CheckpointFolder::at(checkpoint).value();
      saved.require_as_saved();
      folder_->require_own_files();
      saved.migrate();
    }
    all_.wait_for_all();
    restore_checkpoint(checkpoint, trainer_);
    const RoutingOptions& routing = trainer_.model().options().block.routing;
    began_with_look_ahead_ = state.get<bool>(
        "began_with_look_ahead", state.get<Index>("format_version") == 1 && routing.capacity != dropless() &&
                                     (routing.top_k > 1 || routing.reroute_rounds > 0));
    return state;
  }

  [[nodiscard]] Evaluation checked_evaluation(const Dataset& data, Index examples) const {
    Evaluation result =
        evaluate(trainer_.model(), data, trainer_.options().batch_size, trainer_.context(), examples);
    if (!is_finite(result.cross_entropy.sum)) throw NotFinite("the loss is not finite");
    return result;
  }

  void evaluate_heldout() {
    if (data_->heldout.size == 0) return;
    const Evaluation result = checked_evaluation(data_->heldout, options_.evaluation_examples);
    if (log_) log_->add(trainer_.steps(), result);
    if (log_ && options_.on_evaluation) options_.on_evaluation(trainer_.steps(), result);
  }

  void save() {
    // Weights that the last update has wrecked must not replace a good checkpoint.
    std::ignore = checked_evaluation(data_->training, trainer_.options().batch_size);
    nlohmann::json notes = {{"recipe", recipe()}, {"began_with_look_ahead", began_with_look_ahead_}};
    if (log_) notes.update(log_->sync());
    save_checkpoint(RunFolder::staging(options_.folder), trainer_,
                    options_.tokenizer ? &*options_.tokenizer : nullptr, notes, options_.generation_settings);
    if (!folder_) return;
    folder_->commit(trainer_.steps());
    log_->write_plots();
  }

  Trainer<Scalar>& trainer_;
  const DataSplit* data_;
  const RunOptions& options_;
  ProcessGroup& all_;
  bool began_with_look_ahead_ = false;
  std::optional<RunFolder> folder_;  // these two on the first process only
  std::optional<MetricsLog> log_;
};

}  // namespace detail

/// However a run ends, the folder keeps its last good checkpoint. Resumed on the same instruction set and
/// layout of processes, it goes on bit for bit as an unbroken run would.
template <ActivationScalar Scalar>
RunResult train(Trainer<Scalar>& trainer, const DataSplit& data, const RunOptions& options) {
  try {
    return detail::Run<Scalar>(trainer, data, options).finish();
  } catch (const NotFinite& error) {
    throw NotFinite(concat("train: the run has diverged after step ", trainer.steps(),
                           ", so try a lower learning rate. Any earlier checkpoint is kept (", error.what(),
                           ")"));
  }
}

}  // namespace switchyard
