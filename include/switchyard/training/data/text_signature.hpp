// Names a file that is not text by its first bytes, since its extension may say anything.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include <switchyard/core/error.hpp>

namespace switchyard::detail {

inline void require_plain_text(std::string_view start, std::string_view file) {
  constexpr std::string_view spreadsheet =
      "is a zip archive, or a spreadsheet such as .xlsx: unpack it, or save the sheet as CSV in UTF-8";
  constexpr std::array<std::pair<std::string_view, std::string_view>, 9> formats{{
      {"PAR1",
       "is Parquet: export it as JSON Lines, with "
       R"(pandas.read_parquet(FILE).to_json("pairs.jsonl", orient="records", lines=True))"},
      {"ARROW1",
       "is an Arrow (Feather) file: export it as JSON Lines, with "
       R"(pandas.read_feather(FILE).to_json("pairs.jsonl", orient="records", lines=True))"},
      {"\xFF\xFF\xFF\xFF",
       "is an Arrow stream: export it as JSON Lines, with "
       R"(datasets.Dataset.from_file(FILE).to_json("pairs.jsonl"))"},
      {"PK\x03\x04", spreadsheet},
      {"\xD0\xCF\x11\xE0", "is an Office file such as .xls: save the sheet as CSV in UTF-8"},
      {"\x1F\x8B", "is compressed with gzip: unpack it first"},
      {"BZh", "is compressed with bzip2: unpack it first"},
      {"\xFD\x37zXZ", "is compressed with xz: unpack it first"},
      {"\x28\xB5\x2F\xFD", "is compressed with zstd: unpack it first"},
  }};
  // Some of the signatures are letters, with which a text may start too.
  const bool is_binary = std::ranges::any_of(
      start, [](unsigned char byte) { return byte < '\t' || (byte > '\r' && byte < ' '); });
  for (const auto& [signature, advice] : formats)
    require(!is_binary || !start.starts_with(signature), file, advice);
  require(!start.starts_with("version https://git-lfs"), file,
          "is a Git LFS pointer, not the file itself: run `git lfs pull` in its folder");
  require(!start.starts_with("\xFF\xFE") && !start.starts_with("\xFE\xFF"), file,
          "is UTF-16: save it as UTF-8");
  require(!start.contains('\0'), file,
          "has a NUL byte near its start, so it is not UTF-8 text: if it is compressed, unpack it first");
}

}  // namespace switchyard::detail
