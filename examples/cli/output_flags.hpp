// The folder for a result, and the checks that keep a command from replacing what it reads.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <string>

#include <switchyard/training/run.hpp>

#include "flags.hpp"

namespace cli {

/// A report's plots have the names of a run's, and would keep that run from being resumed.
inline void require_no_run_in(const std::filesystem::path& report_folder) {
  sy::require(!sy::RunFolder::latest_checkpoint(report_folder), report_folder.string(),
              "holds a run, which has plots of its own: choose another folder, such as ",
              (report_folder / "report").string());
}

struct OutputFlags {
  std::string folder;
  bool overwrite = false;
  bool resume = false;

  CLI::Option* add_to(CLI::App& app) {
    app.add_option("--out", folder, "Folder for the result")->required();
    return app.add_flag("--overwrite", overwrite, "Replace a run or a model that is already there");
  }
  [[nodiscard]] sy::IfExists if_exists() const {
    return resume ? sy::IfExists::resume : overwrite ? sy::IfExists::overwrite : sy::IfExists::refuse;
  }
  /// Overwriting would delete the source, or the checkpoint without which its run could not be resumed.
  void require_apart_from(const std::filesystem::path& source) const {
    const std::filesystem::path out = folder;
    std::error_code absent;
    const bool is_its_checkpoint =
        exists(out / sy::RunFolder::state_file, absent) && equivalent(out / "..", source, absent);
    const std::filesystem::directory_iterator files(source, absent);
    sy::require(!is_its_checkpoint && !equivalent(out, source, absent) && !would_replace_any(files), folder,
                "holds the model that is being read: choose another folder");
  }

  void require_spares(const std::string& input) const {
    sy::require(!would_replace_any(std::array{input}), input,
                "is being read, and --overwrite would replace or move it: choose another folder");
  }

 private:
  /// Links are followed. Only the first rank looks, since it is the one that moves the files.
  [[nodiscard]] bool would_replace_any(const auto& files) const {
    if (!overwrite || !is_first_rank) return false;
    std::error_code absent;
    const auto replaced = sy::RunFolder::claimed_entries(std::filesystem::canonical(folder, absent));
    return std::ranges::any_of(files, [&](const std::filesystem::path& file) {
      const std::filesystem::path real = canonical(file, absent);
      return std::ranges::any_of(replaced,
                                 [&](const auto& entry) { return std::ranges::starts_with(real, entry); });
    });
  }
};

}  // namespace cli
