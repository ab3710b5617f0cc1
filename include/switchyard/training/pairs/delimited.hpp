// Rows of CSV or TSV, each with the line that it starts on.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <csv.h>

#include <switchyard/training/pairs/table.hpp>

namespace switchyard::detail {

struct DelimitedRow {
  Index line = 0;
  List<std::string> fields{};
};

struct DelimitedRows {
  List<DelimitedRow> rows{};         ///< Without the blank ones.
  std::optional<Index> misquoted{};  ///< The line of a row whose quotes are wrong. Reading stopped there.
};

enum class Quoting {
  strict,
  padded,  ///< Spaces outside the quotation marks are dropped, and those around other fields too.
  none     ///< A quotation mark is a character like any other.
};

inline DelimitedRows read_delimited(std::string_view text, char separator, Quoting quoting) {
  struct Reader {
    DelimitedRows result;
    DelimitedRow row;
  } reader;
  const auto on_field = [](void* field, std::size_t size, void* state) {
    static_cast<Reader*>(state)->row.fields.emplace_back(size == 0 ? "" : static_cast<const char*>(field),
                                                         size);
  };
  const auto on_row = [](int /*terminator*/, void* state) {
    auto& [result, row] = *static_cast<Reader*>(state);
    if (!std::ranges::all_of(row.fields, is_blank)) result.rows.push_back(std::move(row));
    row = {};
  };
  csv_parser parser{};
  csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
  const std::unique_ptr<csv_parser, decltype(&csv_free)> cleanup(&parser, csv_free);
  csv_set_delim(&parser, static_cast<unsigned char>(separator));
  if (quoting != Quoting::padded) csv_set_space_func(&parser, [](unsigned char) { return 0; });
  if (quoting == Quoting::none) csv_set_quote(&parser, '\0');

  bool is_sound = true;
  for_each_line(text, [&](Index number, std::string_view line) {
    if (reader.row.line == 0) reader.row.line = number;
    return is_sound = csv_parse(&parser, line.data(), line.size(), on_field, on_row, &reader) == line.size();
  });
  if (!is_sound || csv_fini(&parser, on_field, on_row, &reader) != 0)
    reader.result.misquoted = reader.row.line;
  return std::move(reader.result);
}

/// Spreadsheets quote the fields of a TSV file, and other programs do not.
inline DelimitedRows read_delimited(std::string_view text, char separator) {
  DelimitedRows read = read_delimited(text, separator, Quoting::strict);
  if (read.misquoted && separator == '\t') read = read_delimited(text, separator, Quoting::none);
  return read;
}

}  // namespace switchyard::detail
