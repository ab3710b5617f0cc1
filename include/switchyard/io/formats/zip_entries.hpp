// The entries of a zip archive: where uncompressed ones lie in its mapped file, or a copy of any.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include <minizip/unzip.h>

#include <switchyard/core/basics/function_ref.hpp>
#include <switchyard/core/basics/list.hpp>
#include <switchyard/io/files/byte_reader.hpp>
#include <switchyard/io/files/mapped_file.hpp>

namespace switchyard::detail {

inline constexpr std::uint64_t most_zip_entries = 1U << 20;

struct ZipEntry {
  std::string name;
  std::string_view bytes;
};

/// The contents of the zip64 field among an entry's `extra` fields, or nothing.
inline std::string_view zip64_field(std::string_view extra, const MappedFile& file) {
  for (ByteReader fields(extra, file.name(), "a zip entry"); fields.rest().size() >= 4;) {
    const bool is_zip64 = fields.read<std::uint16_t>() == 1;
    const std::string_view field = fields.take(fields.read<std::uint16_t>());
    if (is_zip64) return field;
  }
  return {};
}

/// The entry at which `zip` stands. Debian 12's minizip never applies the zip64 field, so it cannot open an
/// entry beyond 4 GiB, nor does it tell where one starts. That place and the size are therefore read here.
inline ZipEntry current_zip_entry(unzFile zip, const MappedFile& file) {
  unz_file_info64 info{};
  unzGetCurrentFileInfo64(zip, &info, nullptr, 0, nullptr, 0, nullptr, 0);
  std::string name(info.size_filename, '\0');
  std::string extra(info.size_file_extra, '\0');
  const int status =
      unzGetCurrentFileInfo64(zip, nullptr, name.data(), name.size(), extra.data(), extra.size(), nullptr, 0);
  require(status == UNZ_OK, file.name(), "the zip directory is damaged (minizip error ", status, ")");
  require((info.flag & 1) == 0 && info.compression_method == 0, file.name(), name,
          " is compressed or encrypted, so it cannot be mapped: write the file again with torch.save");
  require(info.uncompressed_size == info.compressed_size, file.name(), "the zip archive is damaged: ", name,
          " has two sizes");

  const auto at = [&](std::string_view bytes, std::uint64_t place) {
    ByteReader reader(bytes, file.name(), "a zip entry");
    reader.take(place);
    return reader;
  };
  // A number that is all ones stands for one of 64 bits in the zip64 field: the size first, the start last.
  constexpr std::uint64_t all_ones = 0xFFFF'FFFF;
  const std::string_view wide = zip64_field(extra, file);
  std::uint64_t size = info.uncompressed_size;
  std::uint64_t start = at(file.text(), unzGetOffset64(zip) + 42).read<std::uint32_t>();
  if (size == all_ones) size = at(wide, 0).read<std::uint64_t>();
  if (start == all_ones) start = at(wide, wide.size() / 8 * 8 - 8).read<std::uint64_t>();

  // The data follows a local header, which ends in the lengths of a name and extra fields of its own.
  ByteReader local = at(file.text(), start);
  require(local.take(26).starts_with("PK\3\4"), file.name(), "the zip archive is damaged at byte ", start);
  const std::uint64_t name_bytes = local.read<std::uint16_t>();
  local.take(name_bytes + local.read<std::uint16_t>());
  return {name, local.take(size)};
}

using OpenZip = std::unique_ptr<void, int (*)(unzFile)>;

inline OpenZip open_zip(const MappedFile& file) {
  OpenZip zip(unzOpen64(file.name().c_str()), unzClose);
  require(zip != nullptr, file.name(), "the file is cut short or damaged: its zip directory is missing");
  return zip;
}

/// Calls `body` with the archive standing at each entry in turn.
inline void for_each_zip_entry(const MappedFile& file, FunctionRef<void(unzFile)> body) {
  const OpenZip zip = open_zip(file);
  unz_global_info64 directory{};
  unzGetGlobalInfo64(zip.get(), &directory);
  require(directory.number_entry <= most_zip_entries, file.name(), "the archive exceeds the limit of ",
          most_zip_entries, " entries");
  for (std::uint64_t i = 0; i < directory.number_entry; ++i) {
    const int status = i == 0 ? unzGoToFirstFile(zip.get()) : unzGoToNextFile(zip.get());
    require(status == UNZ_OK, file.name(), "the zip directory is damaged (minizip error ", status, ")");
    body(zip.get());
  }
}

/// Each entry's bytes, by its name below the archive's top folder, which torch names as it pleases.
inline std::map<std::string, std::string_view> zip_entries(const MappedFile& file) {
  std::map<std::string, std::string_view> entries;
  for_each_zip_entry(file, [&](unzFile zip) {
    const auto [name, bytes] = current_zip_entry(zip, file);
    require(entries.emplace(name.substr(name.find('/') + 1), bytes).second, file.name(), "the archive lists ",
            name, " twice");
  });
  return entries;
}

inline List<std::string> zip_names(const MappedFile& file) {
  List<std::string> names;
  for_each_zip_entry(file, [&](unzFile zip) {
    std::array<char, 4096> name{};
    unzGetCurrentFileInfo64(zip, nullptr, name.data(), name.size() - 1, nullptr, 0, nullptr, 0);
    names.emplace_back(name.data());
  });
  return names;
}

/// A copy of one entry, compressed or not.
inline std::string unzipped(const MappedFile& file, const std::string& name) {
  const OpenZip zip = open_zip(file);
  std::string bytes;
  std::array<char, 65536> block{};
  int count =
      unzLocateFile(zip.get(), name.c_str(), 1) == UNZ_OK && unzOpenCurrentFile(zip.get()) == UNZ_OK ? 1 : -1;
  while (count > 0 && (count = unzReadCurrentFile(zip.get(), block.data(), block.size())) > 0) {
    bytes.append(block.data(), static_cast<std::size_t>(count));
    require(bytes.size() >> 32 == 0, file.name(), name, " exceeds the limit of 4 GiB");
  }
  require(count == 0 && unzCloseCurrentFile(zip.get()) == UNZ_OK, file.name(), name,
          " is damaged, or lies beyond the 4 GiB that an .npz may have");
  return bytes;
}

}  // namespace switchyard::detail
