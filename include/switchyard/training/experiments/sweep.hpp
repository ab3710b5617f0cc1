// A sweep in a folder. Each setting and seed is an ordinary run in a folder of its own, so a sweep that is
// stopped, widened or given more seeds trains only what is missing.
#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <tuple>

#include <switchyard/training/experiments/sweep_engine.hpp>

namespace switchyard {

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

/// What a sweep's folder holds all its runs to, once any of them has a checkpoint.
inline std::optional<nlohmann::json> stored_identity(const SweepOptions& sweep) {
  const std::filesystem::path file = sweep.run.folder / sweep_file;
  if (!is_present(file)) return std::nullopt;
  const JsonObject stored = JsonObject::read(file);
  require(stored.has("format_version") && stored.has("evaluation_examples"), file.string(),
          "no sweep of Switchyard's wrote it, and it will not be replaced: move it away, or choose another "
          "folder");
  require_readable_identity(stored);
  return latest_checkpoint_of_sweep(sweep.run.folder) ? std::optional(stored.values()) : std::nullopt;
}

/// Only runs with top-k above 1 renormalise, and each checks that for itself. So the folder leaves it out,
/// unless it has it stored.
inline ModelOptions shared_model(ModelOptions model, const std::optional<nlohmann::json>& stored) {
  RoutingOptions& routing = model.block.routing;
  routing.renormalize = stored && routing.top_k > 1;
  if (stored && stored->value("model", nlohmann::json()) != to_json(model)) routing.renormalize = false;
  return model;
}

/// Runs that differ in more than their settings and seeds cannot be compared, so they never share a folder.
inline void claim_folder(const SweepOptions& sweep, const Dataset& data,
                         const std::optional<nlohmann::json>& stored) {
  nlohmann::json identity = identity_of(shared_model(sweep.model, stored), sweep.training, data);
  identity.update(sweep.run.identity);
  identity["evaluation_examples"] = sweep.run.evaluation_examples;
  identity["format_version"] = checkpoint_format_version;
  identity.erase("seed");
  make_writable_folder(sweep.run.folder);
  if (stored) return require_same_identity(*stored, identity, sweep.run.folder);
  write_json(sweep.run.folder / sweep_file, identity);
}

}  // namespace detail

/// Returns nothing if `sweep.run.stop` ended it early. The same call then goes on from there.
inline List<SettingResult> run_sweep(const List<Setting>& settings, SweepOptions sweep, DataSplit data,
                                     Context& context) {
  require(!sweep.run.folder.empty(), "sweep", "it needs a folder");
  const auto is_top_1 = [](const Setting& setting) { return setting.top_k == 1; };
  require(!sweep.model.block.routing.renormalize || !std::ranges::all_of(settings, is_top_1), "sweep",
          "renormalize needs a setting with top_k above 1");
  require(sweep.model.block.routing.reroute_rounds == 0 || std::ranges::any_of(settings, is_top_1), "sweep",
          "reroute_rounds needs a setting with top_k = 1");
  const std::optional<nlohmann::json> stored = detail::stored_identity(sweep);
  if (stored) data = split_of_run(*stored, data);
  std::tie(data.heldout, sweep.run.evaluation_examples) =
      in_whole_batches(data.heldout, sweep.training.batch_size, sweep.run.evaluation_examples);
  List<SettingResult> results = detail::planned_results(settings, sweep);
  detail::claim_folder(sweep, data.training, stored);
  return detail::train_settings(results, sweep, data, context) ? results : List<SettingResult>();
}

}  // namespace switchyard
