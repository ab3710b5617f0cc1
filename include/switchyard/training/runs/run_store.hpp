// Keeps a run in its folder: resumes it from there, logs its steps, and saves its checkpoints.
#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <utility>

#include <switchyard/training/runs/identity.hpp>
#include <switchyard/training/runs/metrics.hpp>
#include <switchyard/training/runs/run_options.hpp>
#include <switchyard/training/runs/trainer_state.hpp>

namespace switchyard::detail {

/// Every process has one, and the first one writes.
template <class Trainer>
class RunStore {
 public:
  /// Brings the trainer and `result` to the folder's latest checkpoint, if there is one.
  RunStore(Trainer& trainer, DataSplit data, const RunOptions& options, RunResult& result)
      : trainer_(trainer),
        data_(std::move(data)),
        options_(options),
        result_(result),
        all_(trainer.context().group(&Team::all)) {
    require_same_data(data_.training, trainer.options().batch_size, 0, trainer.context());
    const RandomStream settings = RandomStream().at(identity().dump()).at(options.steps);
    all_.require_same(settings.at(options.evaluate_every).bits(options.save_every),
                      "the run's settings or its starting weights");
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
    log_.emplace(options.folder, state, result.history);
    if (!checkpoint) return;
    folder_->publish(*checkpoint);
    write_run_plots(options.folder, result.history);
  }

  /// The split that the run began on.
  [[nodiscard]] const DataSplit& data() const { return data_; }

  void log(const auto&... figures) {
    if (log_) log_->add(figures...);
  }

  void save() {
    nlohmann::json notes = {{"recipe", identity()},
                            {"began_with_look_ahead", result_.began_with_look_ahead},
                            {"evaluated_examples", evaluated_examples()}};
    if (log_) notes.update(log_->sync());
    save_checkpoint(RunFolder::staging(options_.folder), trainer_,
                    options_.tokenizer ? &*options_.tokenizer : nullptr, notes, options_.generation_settings);
    if (!folder_) return;
    folder_->commit(trainer_.steps());
    write_run_plots(options_.folder, result_.history);
  }

 private:
  [[nodiscard]] nlohmann::json identity() const {
    nlohmann::json all = identity_of(trainer_, data_.training);
    all.update(options_.identity);
    return all;
  }

  [[nodiscard]] Index evaluated_examples() const {
    return std::min(options_.evaluation_examples, data_.heldout.size);
  }

  /// Returns the checkpoint's training.json.
  JsonObject resume(const std::filesystem::path& checkpoint) {
    JsonObject state = read_checkpoint_notes(checkpoint);
    if (state.get<Index>("step") != CheckpointFolder::step_in_name(checkpoint))
      state.refuse("step", "the number in its folder's name");
    data_ = split_of_run(state.at("recipe"), data_);
    require_same_identity(state.at("recipe"), identity(), options_.folder);
    const auto evaluated = state.get<Index>("evaluated_examples", evaluated_examples());
    require(evaluated == evaluated_examples(), options_.folder.string(),
            "cannot resume: its held-out losses are on ", evaluated,
            " examples, and would not compare with losses on ", evaluated_examples(),
            ". Give --eval-examples ", evaluated);
    if (folder_) {
      const CheckpointFolder saved = CheckpointFolder::at(checkpoint).value();
      folder_->require_resumable(saved);
      saved.migrate();
    }
    all_.wait_for_all();
    restore_checkpoint(checkpoint, trainer_);
    result_.began_with_look_ahead = began_with_look_ahead(state);
    return state;
  }

  Trainer& trainer_;
  DataSplit data_;
  const RunOptions& options_;
  RunResult& result_;
  ProcessGroup& all_;
  std::optional<RunFolder> folder_;  // these two on the first process only
  std::optional<MetricsLog> log_;
};

}  // namespace switchyard::detail
