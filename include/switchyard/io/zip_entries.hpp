// Where the entries of an uncompressed zip archive lie in its mapped file.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include <minizip/unzip.h>

#include <switchyard/io/mapped_file.hpp>

namespace switchyard::detail {

inline constexpr Index most_zip_entries = Index{1} << 20;

/// Each entry's bytes, by its name below the archive's top folder, which torch names as it pleases.
inline std::map<std::string, std::string_view> zip_entries(const MappedFile& file) {
  const std::unique_ptr<void, int (*)(unzFile)> zip(unzOpen64(file.name().c_str()), unzClose);
  require(zip != nullptr, file.name(), "the file is cut short or damaged: its zip directory is missing");
  const auto check = [&](int status) {
    require(status == UNZ_OK, file.name(), "the zip archive is damaged (minizip error ", status, ")");
  };

  std::map<std::string, std::string_view> entries;
  for (int status = unzGoToFirstFile(zip.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(zip.get())) {
    check(status);
    require(std::ssize(entries) < most_zip_entries, file.name(), "the archive exceeds the limit of ",
            most_zip_entries, " entries");
    unz_file_info64 info{};
    std::array<char, 1024> letters{};
    check(unzGetCurrentFileInfo64(zip.get(), &info, letters.data(), letters.size() - 1, nullptr, 0, nullptr,
                                  0));
    const std::string name = letters.data();
    require(info.compression_method == 0 && (info.flag & 1) == 0, file.name(), name,
            " is compressed or encrypted, so it cannot be mapped: write the file again with torch.save");
    check(unzOpenCurrentFile(zip.get()));
    const ZPOS64_T start = unzGetCurrentFileZStreamPos64(zip.get());
    unzCloseCurrentFile(zip.get());

    const std::string_view all = file.text();
    require(start <= all.size() && info.uncompressed_size <= all.size() - start, file.name(),
            "the file is cut short: ", name, " runs past its end");
    const bool is_new =
        entries.emplace(name.substr(name.find('/') + 1), all.substr(start, info.uncompressed_size)).second;
    require(is_new, file.name(), "the archive lists ", name, " twice");
  }
  return entries;
}

}  // namespace switchyard::detail
