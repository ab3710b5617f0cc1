// What a run is asked to do, and what it comes to.
#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <optional>

#include <switchyard/io/tokenizer.hpp>
#include <switchyard/training/runs/history.hpp>
#include <switchyard/training/runs/run_folder.hpp>
#include <switchyard/training/trainer.hpp>

namespace switchyard {

struct RunOptions {
  std::filesystem::path folder{};
  Index steps = 1000;  ///< In all, earlier ones included. A finished run can be resumed with more.
  Index evaluate_every = 250;
  Index save_every = 250;
  Index evaluation_examples = 512;
  IfExists if_exists = IfExists::refuse;
  std::optional<Tokenizer> tokenizer{};  ///< Saved with the model.
  nlohmann::json generation_settings{};  ///< Likewise. See read_generation_settings().
  nlohmann::json identity =
      nlohmann::json::object();             ///< Settings of your own that a resumed run must share.
  const std::atomic<bool>* stop = nullptr;  ///< Once it is true, the run saves and returns.
  // These two are called on the first process only.
  std::function<void(const StepReport&)> on_step{};
  std::function<void(Index step, const Evaluation&)> on_evaluation{};

  void validate() const {
    require_positive(steps, "train", "the number of steps");
    require_positive(evaluate_every, "train", "the steps between evaluations");
    require_positive(save_every, "train", "the steps between checkpoints");
    require_positive(evaluation_examples, "train", "the number of held-out examples");
  }
};

struct RunResult {
  Index first_step = 0;  ///< Above 0 for a resumed run.
  Index last_step = 0;   ///< Below RunOptions::steps for a stopped one.
  History history{};     ///< Of the whole run on the first process, and of this call on the others.
  /// The run began under format version 1, with routing that let its decoder see later labels.
  bool began_with_look_ahead = false;
  std::optional<Evaluation> heldout{};  ///< At the last step, unless this call has not evaluated there.
};

}  // namespace switchyard
