// One checkpoint of a run, recognised by its contents: checkpoint-<step>/ with a training.json of ours.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include <switchyard/io/files/checksum.hpp>
#include <switchyard/io/formats/json.hpp>
#include <switchyard/io/tokenizers/file_names.hpp>

namespace switchyard {

/// Of training.json, optimizer.safetensors and sweep.json. Version 1 has no checksums.
inline constexpr Index checkpoint_format_version = 2;

namespace detail {

class CheckpointFolder {
  using Path = std::filesystem::path;

 public:
  static constexpr const char* weights_file = "model.safetensors";
  static constexpr const char* optimizer_file = "optimizer.safetensors";
  static constexpr const char* state_file = "training.json";
  static constexpr const char* superseded_file =
      ".superseded";  ///< Empty. The run is saving a later checkpoint.
  /// The config is last: a folder that has it has the rest.
  static constexpr auto model_files = std::apply(
      [](auto... tokenizer_files) {
        return std::array{weights_file, tokenizer_files..., "generation_config.json", "config.json"};
      },
      tokenizer_file::written);

  static std::string name_for(Index step) { return concat(prefix, step); }

  /// The number in a name such as checkpoint-250, whoever made that folder.
  static std::optional<Index> step_in_name(const Path& entry) {
    const std::string name = entry.filename().string();
    Index step = -1;
    if (name.starts_with(prefix))
      std::from_chars(name.data() + prefix.size(), name.data() + name.size(), step);
    return step >= 0 && name == name_for(step) ? std::optional(step) : std::nullopt;
  }

  /// Nothing for a folder that another tool has made.
  static std::optional<CheckpointFolder> at(const Path& entry) {
    const std::optional<Index> step = step_in_name(entry);
    try {
      if (!step) return std::nullopt;
      JsonObject state = JsonObject::read(entry / state_file);
      if (state.has("format_version") && state.has("examples_seen"))
        return CheckpointFolder(entry, *step, std::move(state));
    } catch (const Error&) {
      // It has no training.json, or one that is not JSON.
    }
    return std::nullopt;
  }

  static bool has_file_named(const std::string& name) {
    return name == optimizer_file || name == superseded_file || name == state_file ||
           std::ranges::contains(model_files, name);
  }

  /// For training.json, once the other files are in `folder`.
  static nlohmann::json checksums_in(const Path& folder) {
    nlohmann::json sums = nlohmann::json::object();
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      const std::string name = entry.path().filename().string();
      if (name != state_file && name != superseded_file && has_file_named(name))
        sums[name] = Checksum::of_file(entry).str();
    }
    return sums;
  }

  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] Index step() const { return step_; }

  /// False for a file that a user has put here. Only some tokenizers are saved as a tokenizer.json.
  [[nodiscard]] bool owns(const std::string& name) const {
    if (name != tokenizer_file::description) return has_file_named(name);
    return state_.has("checksums") && state_.at("checksums").contains(name);
  }

  /// Whether `file` has the contents that this checkpoint's file of that name had when it was saved.
  [[nodiscard]] bool has_saved(const Path& file) const {
    const std::string name = file.filename().string();
    if (!is_regular_file(file)) return false;
    if (state_.has("checksums"))
      return state_.object("checksums").find<std::string>(name) == Checksum::of_file(file).str();
    // Version 1 shows only by the time whether a file was rewritten through its link in the run's folder.
    const Path own = path_ / name;
    if (!exists(own) ||
        (hard_link_count(own) > 1 && last_write_time(own) > last_write_time(path_ / state_file)))
      return false;
    return equivalent(own, file) || Checksum::of_file(own).str() == Checksum::of_file(file).str();
  }

  void require_as_saved() const {
    const nlohmann::json files =
        state_.has("checksums") ? state_.at("checksums") : nlohmann::json{{weights_file, ""}};
    for (const auto& item : files.items()) {
      const Path file = path_ / item.key();
      if (has_saved(file)) continue;
      const bool is_linked = exists(file) && hard_link_count(file) > 1;
      fail(file.string(), "is not as the run saved it, so the run cannot be resumed",
           is_linked ? concat(". Writing to ", (path_.parent_path() / item.key()).string(),
                              " does that, since the two are one file")
                     : "",
           is_linked && !state_.has("checksums")
               ? concat(". This is judged by its time alone: if you have only touched it, touch ",
                        (path_ / state_file).string(), " too")
               : "");
    }
  }

  /// Gives a checkpoint of version 1 its checksums.
  void migrate() const {
    if (state_.has("checksums")) return;
    nlohmann::json state = state_.values();
    state["checksums"] = checksums_in(path_);
    state["checksums"].erase(tokenizer_file::description);  // that version wrote none
    write_json(path_ / state_file, state);
  }

 private:
  static constexpr std::string_view prefix = "checkpoint-";

  CheckpointFolder(Path path, Index step, JsonObject state)
      : path_(std::move(path)), step_(step), state_(std::move(state)) {}

  Path path_;
  Index step_;
  JsonObject state_;
};

}  // namespace detail
}  // namespace switchyard
