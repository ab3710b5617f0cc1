// Writes a set of result files without losing the set before it.
#pragma once

#include <filesystem>
#include <list>
#include <map>
#include <string>

#include <switchyard/io/files/output_file.hpp>

namespace switchyard {

/// `files` are contents by name. Those that are there already move to earlier-1/, earlier-2/, …
/// A name without contents is only moved.
inline void write_report(const std::filesystem::path& folder,
                         const std::map<std::string, std::string>& files) {
  make_folder(folder);
  const detail::LockedFile one_report_at_a_time(folder / ".reporting", detail::IfHeld::wait);
  Index number = 1;
  while (exists(folder / concat("earlier-", number))) ++number;
  const std::filesystem::path earlier = folder / concat("earlier-", number);
  // The new files are whole before any old one moves, so a full disk leaves the old set as it was.
  std::list<OutputFile> written;
  for (const auto& [name, contents] : files) {
    if (!contents.empty()) written.emplace_back(folder / name).write(contents);
  }
  for (const auto& [name, contents] : files) {
    if (!exists(folder / name)) continue;
    make_folder(earlier);
    std::filesystem::rename(folder / name, earlier / name);
  }
  for (OutputFile& file : written) file.commit();
}

}  // namespace switchyard
