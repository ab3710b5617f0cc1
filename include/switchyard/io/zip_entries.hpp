// Where the entries of an uncompressed zip archive lie in its mapped file.
#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include <minizip/unzip.h>

#include <switchyard/io/mapped_file.hpp>

namespace switchyard::detail {

inline constexpr std::uint64_t most_zip_entries = 1U << 20;

struct ZipEntry {
  std::string_view name;
  std::string_view bytes;
};

/// The entry that the central directory describes at byte `record`. The record is read here because Debian
/// 12's minizip ignores its zip64 fields, without which nothing beyond 4 GiB can be found.
inline ZipEntry zip_entry(const MappedFile& file, std::uint64_t record) {
  const auto part = [&](std::string_view of, std::uint64_t start, std::uint64_t size) {
    require(start <= of.size() && size <= of.size() - start, file.name(),
            "the file is cut short or damaged: a zip entry runs past its end");
    return of.substr(start, size);
  };
  const auto number = [&](std::string_view of, std::uint64_t start, std::uint64_t size) {
    std::uint64_t value = 0;
    std::memcpy(&value, part(of, start, size).data(), size);
    return value;
  };
  const auto header = [&](std::uint64_t start, std::uint64_t size, std::string_view signature) {
    const std::string_view bytes = part(file.text(), start, size);
    require(bytes.starts_with(signature), file.name(), "the zip archive is damaged at byte ", start);
    return bytes;
  };

  const std::string_view central = header(record, 46, "PK\1\2");
  const std::string_view name = part(file.text(), record + central.size(), number(central, 28, 2));
  const bool is_plain = number(central, 10, 2) == 0 && (number(central, 8, 2) & 1) == 0;
  require(is_plain, file.name(), name,
          " is compressed or encrypted, so it cannot be mapped: write the file again with torch.save");

  // Extra field 1 holds, in this order, those of the three numbers that are all ones in the record.
  std::uint64_t size = number(central, 24, 4);
  std::uint64_t stored_size = number(central, 20, 4);
  std::uint64_t start = number(central, 42, 4);
  std::string_view extra = part(file.text(), record + central.size() + name.size(), number(central, 30, 2));
  while (extra.size() >= 4 && number(extra, 0, 2) != 1) {
    extra.remove_prefix(4 + part(extra, 4, number(extra, 2, 2)).size());
  }
  std::uint64_t next = 4;
  for (std::uint64_t* value : {&size, &stored_size, &start}) {
    if (*value != 0xFFFF'FFFF) continue;
    *value = number(extra, next, 8);
    next += 8;
  }
  require(size == stored_size, file.name(), "the zip archive is damaged: ", name, " has two sizes");

  // The data follows a local header, which has a name and extra fields of its own.
  const std::string_view local = header(start, 30, "PK\3\4");
  return {name, part(file.text(), start + local.size() + number(local, 26, 2) + number(local, 28, 2), size)};
}

/// Each entry's bytes, by its name below the archive's top folder, which torch names as it pleases.
inline std::map<std::string, std::string_view> zip_entries(const MappedFile& file) {
  const std::unique_ptr<void, int (*)(unzFile)> zip(unzOpen64(file.name().c_str()), unzClose);
  unz_global_info64 directory{};
  require(zip != nullptr && unzGetGlobalInfo64(zip.get(), &directory) == UNZ_OK, file.name(),
          "the file is cut short or damaged: its zip directory is missing");
  require(directory.number_entry <= most_zip_entries, file.name(), "the archive exceeds the limit of ",
          most_zip_entries, " entries");

  std::map<std::string, std::string_view> entries;
  for (std::uint64_t i = 0; i < directory.number_entry; ++i) {
    const int status = i == 0 ? unzGoToFirstFile(zip.get()) : unzGoToNextFile(zip.get());
    require(status == UNZ_OK, file.name(), "the zip directory is damaged (minizip error ", status, ")");
    const auto [name, bytes] = zip_entry(file, unzGetOffset64(zip.get()));
    require(entries.emplace(name.substr(name.find('/') + 1), bytes).second, file.name(), "the archive lists ",
            name, " twice");
  }
  return entries;
}

}  // namespace switchyard::detail
