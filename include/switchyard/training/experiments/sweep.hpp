// Trains one model for each setting and seed. Each is an ordinary run in a folder of its own, so a sweep that
// is stopped, widened or given more seeds trains only what is missing.
#pragma once

#include <algorithm>
#include <filesystem>
#include <functional>
#include <string>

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

/// That of any one run in a sweep's folder, whose tokenizer the others must share.
inline std::optional<std::filesystem::path> latest_checkpoint_of_sweep(const std::filesystem::path& folder) {
  std::error_code absent;
  for (const auto& setting : std::filesystem::directory_iterator(folder / "runs", absent)) {
    for (const auto& run : std::filesystem::directory_iterator(setting, absent)) {
      if (auto checkpoint = RunFolder::latest_checkpoint(run)) return checkpoint;
    }
  }
  return std::nullopt;
}

namespace detail {

inline constexpr const char* sweep_file = "sweep.json";

inline std::filesystem::path folder_of(const SweepOptions& sweep, const Setting& setting,
                                       std::uint64_t seed) {
  std::string name;
  for (const std::string& word : setting.words()) name += (name.empty() || word.empty() ? "" : "_") + word;
  std::ranges::replace(name, ' ', '-');
  return sweep.run.folder / "runs" / name / concat("seed-", seed);
}

/// Calls `body(Scalar{})` with the type of a setting's activations.
void with_scalar_of(const Setting& setting, const auto& body) {
  setting.precision == Precision::float32 ? body(float{}) : body(bfloat16{});
}

/// The runs themselves may have met a busy machine, or several machines. So the trained models are timed
/// here.
inline void time_steps(List<SettingResult>& results, const SweepOptions& sweep, const Dataset& data,
                       Context& context) {
  for (Index turn = 0; turn < StepTimes::usual_turns; ++turn) {
    for (SettingResult& result : results) {
      if (result.runs.empty()) continue;
      const auto model = load_model(folder_of(sweep, result.setting, result.runs[0].seed));
      with_scalar_of(result.setting, [&]<class Scalar>(Scalar) {
        result.times.add_training_turn<Scalar>(model.options(), model.weights(), sweep.training, data,
                                               context);
      });
    }
  }
}

/// What a sweep's folder holds all its runs to, once any of them has a checkpoint.
inline std::optional<nlohmann::json> stored_recipe(const SweepOptions& sweep) {
  const std::filesystem::path file = sweep.run.folder / sweep_file;
  if (!is_present(file)) return std::nullopt;
  const JsonObject stored = JsonObject::read(file);
  require(stored.has("format_version") && stored.has("evaluation_examples"), file.string(),
          "no sweep of Switchyard's wrote it, and it will not be replaced: move it away, or choose another "
          "folder");
  return latest_checkpoint_of_sweep(sweep.run.folder) ? std::optional(stored.values()) : std::nullopt;
}

/// Runs that differ in more than their settings and seeds cannot be compared, so they never share a folder.
inline void claim_folder(const SweepOptions& sweep, const Dataset& data,
                         const std::optional<nlohmann::json>& stored) {
  nlohmann::json recipe = recipe_of(sweep.model, sweep.training, data);
  recipe.update(sweep.run.recipe);
  recipe["evaluation_examples"] = sweep.run.evaluation_examples;
  recipe["format_version"] = checkpoint_format_version;
  recipe.erase("seed");
  make_writable_folder(sweep.run.folder);
  if (stored) return require_same_recipe(*stored, recipe, sweep.run.folder);
  write_json(sweep.run.folder / sweep_file, recipe);
}

}  // namespace detail

/// Returns nothing if `sweep.run.stop` ended it early. The same call then goes on from there.
inline List<SettingResult> run_sweep(const List<Setting>& settings, SweepOptions sweep, DataSplit data,
                                     Context& context) {
  require(!sweep.run.folder.empty(), "sweep", "it needs a folder");
  require_positive(sweep.seeds, "sweep", "the number of seeds");
  const auto is_top_1 = [](const Setting& setting) { return setting.top_k == 1; };
  require(!sweep.model.block.routing.renormalize || !std::ranges::all_of(settings, is_top_1), "sweep",
          "renormalize needs a setting with top_k above 1");
  require(sweep.model.block.routing.reroute_rounds == 0 || std::ranges::any_of(settings, is_top_1), "sweep",
          "reroute_rounds needs a setting with top_k = 1");
  const std::optional<nlohmann::json> stored = detail::stored_recipe(sweep);
  if (stored) data = DataSplit(split_of_recipe(*stored, data));
  std::tie(data.heldout, sweep.run.evaluation_examples) =
      in_whole_batches(data.heldout, sweep.training.batch_size, sweep.run.evaluation_examples);
  List<SettingResult> results;
  for (const Setting& setting : settings) {  // all are checked before any is trained
    const ModelOptions model = setting.applied_to(sweep.model);
    Initialization{.scale = setting.initial_scale}.validate();
    results.push_back({setting, label_among(setting, settings), model.block.routing,
                       count_parameters(ModelWeights::declare(model))});
  }
  detail::claim_folder(sweep, data.training, stored);

  for (Index number = 0; number < sweep.seeds * results.size(); ++number) {
    const Index seed_number = number / results.size();
    SettingResult& result = results[number % results.size()];
    TrainerOptions training = sweep.training;
    training.seed += static_cast<std::uint64_t>(seed_number);
    training.initial_scale = result.setting.initial_scale;
    RunOptions run = sweep.run;
    run.folder = detail::folder_of(sweep, result.setting, training.seed);
    run.if_exists = IfExists::resume;
    if (sweep.on_run) sweep.on_run(number % results.size(), seed_number);
    try {
      detail::with_scalar_of(result.setting, [&]<class Scalar>(Scalar) {
        Trainer<Scalar> trainer(result.setting.applied_to(sweep.model), training, context);
        RunResult ran = train(trainer, data, run);
        require(ran.last_step <= run.steps, run.folder.string(), "has trained for ", ran.last_step,
                " steps, and cannot be compared at ", run.steps,
                ": ask for that many, or choose another folder");
        result.runs.push_back({training.seed, std::move(ran.history),
                               evaluate(trainer.model(), data.heldout, sweep.training.batch_size, context,
                                        run.evaluation_examples),
                               ran.began_with_look_ahead});
      });
    } catch (const NotFinite& error) {
      result.divergences.emplace_back(error.what());
    }
    if (run.stop != nullptr && *run.stop) return {};
  }
  detail::time_steps(results, sweep, data.training, context);
  return results;
}

}  // namespace switchyard
