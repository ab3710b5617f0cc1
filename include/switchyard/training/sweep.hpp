// Trains one model for each setting and seed. Each is an ordinary run in a folder of its own, so a sweep that
// is stopped, widened or given more seeds trains only what is missing.
#pragma once

#include <algorithm>
#include <filesystem>
#include <functional>
#include <string>

#include <switchyard/training/run.hpp>
#include <switchyard/training/sweep_grid.hpp>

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
  Evaluation heldout{};  ///< At the end.
};

struct SettingResult {
  Setting setting{};
  std::string label{};
  Group group = Group::batch;
  Index parameters = 0;
  List<SeedResult> runs{};  ///< Without those that diverged.
  Index diverged = 0;
  double seconds_per_step = 0;
  double tokens_per_second = 0;
};

namespace detail {

inline std::filesystem::path folder_of(const SweepOptions& sweep, const Setting& setting,
                                       std::uint64_t seed) {
  std::string name;
  for (const std::string& word : setting.words()) name += (name.empty() || word.empty() ? "" : "_") + word;
  std::ranges::replace(name, ' ', '-');
  return sweep.run.folder / "runs" / name / concat("seed-", seed);
}

void with_trainer(const SweepOptions& sweep, const Setting& setting, std::uint64_t seed, Context& context,
                  const auto& body) {
  TrainerOptions training = sweep.training;
  training.seed = seed;
  training.initial_scale = setting.initial_scale;
  const auto in = [&]<class Scalar>(Scalar) {
    Trainer<Scalar> trainer(setting.applied_to(sweep.model), training, context);
    body(trainer);
  };
  setting.precision == Precision::float32 ? in(float{}) : in(bfloat16{});
}

/// The runs themselves may have met a busy machine, or several machines. So the trained models take a few
/// more steps here, turn by turn, and the medians count.
inline void time_steps(List<SettingResult>& results, const SweepOptions& sweep, const Dataset& data,
                       Context& context) {
  constexpr Index turns = 5;
  constexpr Index steps_in_turn = 4;
  List<List<double>> seconds(results.size());
  List<List<double>> rates(results.size());
  for (Index turn = 0; turn < turns * results.size(); ++turn) {
    const Index i = turn % results.size();
    SettingResult& result = results[i];
    if (result.runs.empty()) continue;
    with_trainer(sweep, result.setting, result.runs[0].seed, context, [&](auto& trainer) {
      const std::filesystem::path folder = folder_of(sweep, result.setting, result.runs[0].seed);
      restore_checkpoint(RunFolder::latest_checkpoint(folder).value(), trainer);
      trainer.step(data);  // warms the buffers
      for (Index step = 0; step < steps_in_turn; ++step) {
        const StepReport report = trainer.step(data);
        seconds[i].push_back(report.seconds);
        rates[i].push_back(static_cast<double>(report.tokens) / report.seconds);
      }
    });
    result.seconds_per_step = median(seconds[i]);
    result.tokens_per_second = median(rates[i]);
  }
}

}  // namespace detail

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

/// Returns nothing if `sweep.run.stop` ended it early. The same call then goes on from there.
inline List<SettingResult> run_sweep(const List<Setting>& settings, const SweepOptions& sweep,
                                     const DataSplit& data, Context& context) {
  require(!sweep.run.folder.empty(), "sweep", "it needs a folder");
  require(data.heldout.size > 0, "sweep", "it needs held-out examples");
  require_positive(sweep.seeds, "sweep", "the number of seeds");
  List<SettingResult> results;
  for (const Setting& setting : settings) {  // all are checked before any is trained
    const ModelOptions model = setting.applied_to(sweep.model);
    Initialization{.scale = setting.initial_scale}.validate();
    results.push_back({setting, label_among(setting, settings), model.block.routing.group,
                       count_parameters(ModelWeights::declare(model))});
  }

  for (Index number = 0; number < sweep.seeds * results.size(); ++number) {
    const Index seed_number = number / results.size();
    SettingResult& result = results[number % results.size()];
    const std::uint64_t seed = sweep.training.seed + static_cast<std::uint64_t>(seed_number);
    RunOptions run = sweep.run;
    run.folder = detail::folder_of(sweep, result.setting, seed);
    run.if_exists = IfExists::resume;
    if (sweep.on_run) sweep.on_run(number % results.size(), seed_number);
    try {
      detail::with_trainer(sweep, result.setting, seed, context, [&](auto& trainer) {
        RunResult ran = train(trainer, data, run);
        require(ran.last_step <= run.steps, run.folder.string(), "has trained for ", ran.last_step,
                " steps, and cannot be compared at ", run.steps,
                ": ask for that many, or choose another folder");
        result.runs.push_back({seed, std::move(ran.history),
                               evaluate(trainer.model(), data.heldout, sweep.training.batch_size, context,
                                        run.evaluation_examples)});
      });
    } catch (const NotFinite&) {
      ++result.diverged;
    }
    if (run.stop != nullptr && *run.stop) return {};
  }
  detail::time_steps(results, sweep, data.training, context);
  return results;
}

}  // namespace switchyard
