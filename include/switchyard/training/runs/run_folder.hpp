// The folder of a training run. At every moment it holds one whole checkpoint, once it has held any:
//
//   checkpoint-<step>/   a model folder, with optimizer.safetensors and training.json
//   config.json, …       that checkpoint's model and tokenizer again; the weights are a hard link
//   metrics.jsonl, *.svg
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <tuple>

#include <sys/stat.h>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/io/files/output_file.hpp>
#include <switchyard/io/folders/adapter_files.hpp>
#include <switchyard/training/runs/checkpoint_folder.hpp>
#include <switchyard/training/runs/metrics_lines.hpp>
#include <switchyard/training/runs/run_plots.hpp>

namespace switchyard {

/// What to do where a folder already holds a run or a model.
enum class IfExists : std::uint8_t { refuse, resume, overwrite };

class RunFolder {
  using Path = std::filesystem::path;
  using Checkpoint = detail::CheckpointFolder;

 public:
  static constexpr const char* optimizer_file = Checkpoint::optimizer_file;
  static constexpr const char* state_file = Checkpoint::state_file;
  static constexpr const char* metrics_file = "metrics.jsonl";

  /// Makes the folder, and keeps other runs out of it for as long as this object lives. What is overwritten
  /// is only set aside, and comes back unless commit() or commit_model() follows.
  RunFolder(const Path& path, IfExists if_exists)
      : path_(made(path)), lock_(path / ".running", detail::IfHeld::refuse) {
    // Resuming an overwrite that was killed before its first checkpoint starts it again. The caller may have
    // meant the earlier run, so that is kept.
    keeps_replaced_ = if_exists == IfExists::resume && exists(path_ / replaced) && has_at_most_our_log();
    if (keeps_replaced_) if_exists = IfExists::overwrite;
    tidy();
    const List<Path> earlier = claimed_entries(path_);
    if (earlier.empty() || (if_exists == IfExists::resume && latest_checkpoint(path))) return;
    require(if_exists != IfExists::refuse, path.string(), "already holds a run or a model (",
            earlier[0].filename().string(), "): ",
            latest_checkpoint(path) ? "resume it (--resume), overwrite it (--overwrite),"
                                    : "overwrite it (--overwrite)",
            " or choose another folder");
    if (if_exists == IfExists::resume) require_only_a_log(earlier);
    make_folder(path_ / moving);
    for (const Path& entry : earlier) std::filesystem::rename(entry, path_ / moving / entry.filename());
    std::filesystem::rename(path_ / moving, path_ / replaced);
  }
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder() {
    try {
      tidy();
    } catch (const std::exception&) {
      // The next run in this folder tries again.
    }
  }

  static std::optional<Path> latest_checkpoint(const Path& run) {
    const List<Checkpoint> all = checkpoints_in(run);
    return all.empty() ? std::nullopt : std::optional(std::ranges::max(all, {}, &Checkpoint::step).path());
  }

  /// Whether an overwrite has set an earlier run aside.
  static bool has_replaced_run(const Path& run) { return exists(run / replaced); }

  /// What a run would replace or be confused with. The user's other files are left alone.
  static List<Path> claimed_entries(const Path& run) {
    List<Path> entries = entries_of(run);
    std::erase_if(entries, [](const Path& entry) {
      const std::string name = entry.filename().string();
      return !detail::is_name_of_run_plot(name) && name != metrics_file &&
             !std::ranges::contains(Checkpoint::model_files, name) &&
             !std::ranges::contains(detail::tokenizer_file::all, name) && !Checkpoint::at(entry);
    });
    return entries;
  }

  /// A run could neither save under such a name, nor tell which of the two is the latest.
  static void require_no_foreign_checkpoint(const Path& run) {
    for (const Path& entry : entries_of(run)) {
      require(!Checkpoint::step_in_name(entry) || Checkpoint::at(entry), entry.string(),
              "is another tool's checkpoint, or has lost its ", state_file,
              ": move it away, or choose another folder");
    }
  }

  /// Refuses to resume from a checkpoint that has changed, or in a folder that has files of others.
  void require_resumable(const Checkpoint& checkpoint) {
    checkpoint.require_as_saved();
    own_weights_ = stamp_of(checkpoint.path() / Checkpoint::weights_file);
    require_own_files();
  }

  /// Refuses any file that the run would replace or be confused with, unless the run wrote it.
  void require_own_files() const {
    const List<Checkpoint> checkpoints = checkpoints_in(path_);
    for (const Path& entry : claimed_entries(path_)) {
      const std::string name = entry.filename().string();
      // The log is checked as it is read. Further tokenizer files are left as they are.
      const auto owns = [&](const Checkpoint& checkpoint) { return checkpoint.owns(name); };
      if (name == metrics_file || Checkpoint::step_in_name(entry) ||
          (std::ranges::contains(detail::tokenizer_file::all, name) &&
           std::ranges::none_of(checkpoints, owns)))
        continue;
      if (name == Checkpoint::weights_file && own_weights_ && stamp_of(entry) == own_weights_) continue;
      const auto has_saved = [&](const Checkpoint& checkpoint) { return checkpoint.has_saved(entry); };
      require(detail::is_name_of_run_plot(name) ? detail::is_run_plot(entry)
                                                : std::ranges::any_of(checkpoints, has_saved),
              entry.string(), "this run did not write it, and will not replace it: move it away, and resume");
    }
  }

  /// Where the next checkpoint is written.
  static Path staging(const Path& run) { return run / ".saving"; }

  /// One rename makes the staged files the latest checkpoint. Only then does the one before it go.
  void commit(Index step) {
    if (const std::optional<Path> previous = latest_checkpoint(path_))
      const detail::Descriptor mark(*previous / Checkpoint::superseded_file, O_WRONLY | O_CREAT);
    const Path checkpoint = path_ / Checkpoint::name_for(step);
    std::filesystem::rename(staging(path_), checkpoint);
    detail::sync_folder(path_);
    require_own_files();
    publish(checkpoint);
    discard_replaced();
  }

  /// For a model without a run: the staged files become the folder's.
  void commit_model() const {
    for (const char* name : Checkpoint::model_files) {
      if (exists(staging(path_) / name)) std::filesystem::rename(staging(path_) / name, path_ / name);
    }
    detail::sync_folder(path_);
    discard_replaced();
  }

  /// Makes the run's folder itself open as the model of `checkpoint`, and removes those that it has
  /// superseded. Any other is a copy that the user has brought.
  void publish(const Path& checkpoint) {
    const std::optional<Checkpoint> saved = Checkpoint::at(checkpoint);
    for (const char* name : Checkpoint::model_files) {
      if (!exists(checkpoint / name) || (saved && !saved->owns(name))) continue;
      // Small files are copied, so that an edit to one cannot reach the checkpoint.
      if (name == std::string_view(Checkpoint::weights_file) && link(checkpoint / name, path_ / name))
        continue;
      OutputFile copy(path_ / name);
      detail::for_each_stretch(checkpoint / name, [&](std::string_view bytes) { copy.write(bytes); });
      copy.commit();
    }
    for (const Checkpoint& other : checkpoints_in(path_)) {
      if (other.path() == checkpoint || !exists(other.path() / Checkpoint::superseded_file)) continue;
      rescue_foreign_files(other);
      discard(other.path());
    }
    own_weights_ = stamp_of(path_ / Checkpoint::weights_file);
  }

 private:
  static constexpr const char* replaced = ".replaced";  ///< Has all of the earlier run.
  static constexpr const char* moving = ".moving";      ///< Has some of it, and the rest is in place.

  /// Which file it is, its size, and when its status last changed. Any write moves that time.
  using Stamp = std::tuple<dev_t, ino_t, off_t, time_t, long>;

  static std::optional<Stamp> stamp_of(const Path& file) {
    struct stat status{};
    if (::stat(file.c_str(), &status) != 0) return std::nullopt;
    return Stamp{status.st_dev, status.st_ino, status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
  }

  static Path made(Path path) {
    make_writable_folder(path);
    require_no_adapter(path);
    return path;
  }

  /// In order, and none where there is no such folder.
  static List<Path> entries_of(const Path& folder) {
    List<Path> entries;
    if (!is_directory(folder)) return entries;
    for (const auto& entry : std::filesystem::directory_iterator(folder)) entries.push_back(entry.path());
    std::ranges::sort(entries);
    return entries;
  }

  static List<Checkpoint> checkpoints_in(const Path& folder) {
    List<Checkpoint> found;
    for (const Path& entry : entries_of(folder)) {
      if (std::optional<Checkpoint> checkpoint = Checkpoint::at(entry))
        found.push_back(std::move(*checkpoint));
    }
    return found;
  }

  /// False where the file system has no hard links.
  static bool link(const Path& file, const Path& second_name) {
    const Path partial = OutputFile::partial_name(second_name);
    std::error_code cannot_link;
    create_hard_link(file, partial, cannot_link);
    if (cannot_link) return false;
    std::filesystem::rename(partial, second_name);
    std::filesystem::remove(partial);  // renaming a file onto a link to itself does nothing
    return true;
  }

  /// A run that was stopped before its first checkpoint has left its log, and nothing else.
  void require_only_a_log(const List<Path>& entries) const {
    const std::string names =
        listed(entries, ", ", [](const Path& entry) { return entry.filename().string(); });
    require(names == metrics_file, path_.string(), "holds ", names, " but no checkpoint to resume from");
    detail::for_each_metrics_line(entries[0], [](std::string_view, const nlohmann::json&) {});
  }

  [[nodiscard]] bool has_at_most_our_log() const {
    try {
      if (const List<Path> entries = claimed_entries(path_); !entries.empty()) require_only_a_log(entries);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  /// Moves what a user has put into a checkpoint to from-checkpoint-<step>/, before the checkpoint goes.
  void rescue_foreign_files(const Checkpoint& checkpoint) const {
    Path rescued = path_ / ("from-" + Checkpoint::name_for(checkpoint.step()));
    for (const Path& entry : entries_of(checkpoint.path())) {
      if (checkpoint.owns(entry.filename().string())) continue;
      while (exists(rescued / entry.filename())) rescued += "-again";
      make_folder(rescued);
      std::filesystem::rename(entry, rescued / entry.filename());
    }
  }

  /// Renamed first, so that a crash leaves no half of a checkpoint under its name.
  void discard(const Path& entry) const {
    std::filesystem::rename(entry, path_ / ".discarded");
    std::filesystem::remove_all(path_ / ".discarded");
  }

  void keep_replaced() const {
    Path kept = path_ / "replaced-run";
    while (exists(kept)) kept += "-again";
    if (exists(path_ / replaced)) std::filesystem::rename(path_ / replaced, kept);
  }

  void discard_replaced() const {
    if (keeps_replaced_) return keep_replaced();
    for (const Checkpoint& checkpoint : checkpoints_in(path_ / replaced)) rescue_foreign_files(checkpoint);
    if (exists(path_ / replaced)) discard(path_ / replaced);
  }

  /// Clears up after an earlier run, however that ended, or after this one.
  void tidy() const {
    std::filesystem::remove_all(staging(path_));
    std::filesystem::remove_all(path_ / ".discarded");
    for (const char* name : Checkpoint::model_files)
      std::filesystem::remove(OutputFile::partial_name(path_ / name));
    if (exists(path_ / replaced) && has_at_most_our_log()) {
      std::filesystem::remove(path_ / metrics_file);
      std::filesystem::rename(path_ / replaced, path_ / moving);
    } else {
      keep_replaced();  // Something has taken the earlier run's place, and it may not be ours.
    }
    for (const Path& entry : entries_of(path_ / moving))
      std::filesystem::rename(entry, path_ / entry.filename());
    std::filesystem::remove(path_ / moving);
  }

  Path path_;
  detail::LockedFile lock_;
  bool keeps_replaced_ = false;
  std::optional<Stamp>
      own_weights_;  // weights that still have this stamp are the run's, and need not be read
};

}  // namespace switchyard
