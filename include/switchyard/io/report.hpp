// Writes a set of result files without losing the set before it.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include <switchyard/io/output_file.hpp>

namespace switchyard {

/// `files` are contents by name. Those that are there already move to earlier-1/, earlier-2/, …
/// A name without contents is only moved.
inline void write_report(const std::filesystem::path& folder,
                         const std::map<std::string, std::string>& files) {
  make_folder(folder);
  Index number = 1;
  while (exists(folder / concat("earlier-", number))) ++number;
  const std::filesystem::path earlier = folder / concat("earlier-", number);
  for (const auto& [name, contents] : files) {
    if (exists(folder / name)) {
      make_folder(earlier);
      std::filesystem::rename(folder / name, earlier / name);
    }
    if (!contents.empty()) write_file(folder / name, contents);
  }
}

}  // namespace switchyard
