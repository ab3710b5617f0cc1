// Trains one model for each setting and seed, and times them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <utility>

#include <switchyard/training/experiments/step_times.hpp>
#include <switchyard/training/experiments/sweep_grid.hpp>
#include <switchyard/training/run.hpp>

namespace switchyard {

struct SweepOptions {
  ModelOptions model{};
  TrainerOptions training{};  ///< Its seed is the first of `seeds` in a row.
  Index seeds = 1;
  RunOptions run{};  ///< Its folder gets runs/<setting>/seed-<seed>.
  std::function<void(Index setting, Index seed)> on_run{};
};

struct SeedResult {
  std::uint64_t seed = 0;
  History history{};
  Evaluation heldout{};                ///< At the end.
  bool began_with_look_ahead = false;  ///< As in RunResult.
};

struct SettingResult {
  Setting setting{};
  std::string label{};
  RoutingOptions routing{};
  Index parameters = 0;
  List<SeedResult> runs{};          ///< Without those that diverged.
  List<std::string> divergences{};  ///< The error of each.
  StepTimes times{};                ///< Empty if all runs diverged.
};

namespace detail {

inline std::filesystem::path folder_of(const SweepOptions& sweep, const Setting& setting,
                                       std::uint64_t seed) {
  std::string name;
  for (const std::string& word : setting.words()) name += (name.empty() || word.empty() ? "" : "_") + word;
  std::ranges::replace(name, ' ', '-');
  return sweep.run.folder / "runs" / name / concat("seed-", seed);
}

inline constexpr const char* look_ahead_mark = ", with look-ahead";

/// Checks all settings before any is trained.
inline List<SettingResult> planned_results(const List<Setting>& settings, const SweepOptions& sweep) {
  require_positive(sweep.seeds, "sweep", "the number of seeds");
  List<SettingResult> results;
  for (const Setting& setting : settings) {
    const ModelOptions model = setting.applied_to(sweep.model);
    Initialization{.scale = setting.initial_scale}.validate();
    results.push_back({setting,
                       label_among(setting, settings) + (model.decoder_looks_ahead() ? look_ahead_mark : ""),
                       model.block.routing, count_parameters(ModelWeights::declare(model))});
  }
  return results;
}

/// Adds one seed's run to `result`. The run is resumed or stored in its folder.
template <ActivationScalar Scalar>
void train_setting(SettingResult& result, Index seed, const SweepOptions& sweep, const DataSplit& data,
                   Context& context) {
  TrainerOptions training = sweep.training;
  training.seed += static_cast<std::uint64_t>(seed);
  training.initial_scale = result.setting.initial_scale;
  RunOptions run = sweep.run;
  run.folder = folder_of(sweep, result.setting, training.seed);
  run.if_exists = IfExists::resume;

  Trainer<Scalar> trainer(result.setting.applied_to(sweep.model), training, context);
  RunResult ran = train(trainer, data, run);
  require(ran.last_step <= run.steps, run.folder.string(), "has trained for ", ran.last_step,
          " steps, and cannot be compared at ", run.steps, ": ask for that many, or choose another folder");
  if (!ran.heldout)
    ran.heldout =
        evaluate(trainer.model(), data.heldout, training.batch_size, context, run.evaluation_examples);
  if (ran.began_with_look_ahead && !result.label.ends_with(look_ahead_mark)) result.label += look_ahead_mark;
  result.runs.push_back(
      {training.seed, std::move(ran.history), std::move(*ran.heldout), ran.began_with_look_ahead});
}

/// Returns false if `sweep.run.stop` ended it early.
inline bool train_settings(List<SettingResult>& results, const SweepOptions& sweep, const DataSplit& data,
                           Context& context) {
  const auto with_scalar = [](const Setting& setting, const auto& body) {
    setting.precision == Precision::float32 ? body(float{}) : body(bfloat16{});
  };
  for (Index seed = 0; seed < sweep.seeds; ++seed) {
    for (Index i = 0; i < results.size(); ++i) {
      if (sweep.on_run) sweep.on_run(i, seed);
      try {
        with_scalar(results[i].setting, [&]<class Scalar>(Scalar) {
          train_setting<Scalar>(results[i], seed, sweep, data, context);
        });
      } catch (const NotFinite& error) {
        results[i].divergences.emplace_back(error.what());
      }
      if (sweep.run.stop != nullptr && *sweep.run.stop) return false;
    }
  }
  // The runs themselves may have met a busy machine, or several machines. So the trained models are timed
  // here.
  StepTimes::in_turns(results.size(), context, [&](Index i) {
    SettingResult& result = results[i];
    if (result.runs.empty()) return;
    const auto trained =
        load_model(folder_of(sweep, result.setting, result.runs[0].seed), {.context = &context});
    with_scalar(result.setting, [&]<class Scalar>(Scalar) {
      result.times.add_training_turn<Scalar>(result.setting.applied_to(sweep.model), trained.weights(),
                                             sweep.training, data.training, context);
    });
  });
  return true;
}

}  // namespace detail
}  // namespace switchyard
