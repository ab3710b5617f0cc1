// Rows of CSV or TSV, each with the line that it starts on.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <csv.h>

#include <switchyard/core/list.hpp>

namespace switchyard::detail {

/// Calls `body(line number, line with its "\n")` until that returns false.
void for_each_line(std::string_view text, const auto& body) {
  for (Index number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    if (!body(number, line)) return;
    text.remove_prefix(line.size());
  }
}

struct DelimitedRow {
  Index line = 0;
  List<std::string> fields{};
};

struct DelimitedRows {
  List<DelimitedRow> rows{};         ///< Without the empty ones.
  std::optional<Index> misquoted{};  ///< The line of a row whose quotes are wrong. Reading stopped there.
};

/// With `quoted` off, a quotation mark is a character like any other.
inline DelimitedRows read_delimited(std::string_view text, char separator, bool quoted) {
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
    const auto is_filled = [](const std::string& field) { return !field.empty(); };
    if (std::any_of(row.fields.begin(), row.fields.end(), is_filled)) result.rows.push_back(std::move(row));
    row = {};
  };
  csv_parser parser{};
  csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
  const std::unique_ptr<csv_parser, decltype(&csv_free)> cleanup(&parser, csv_free);
  csv_set_delim(&parser, static_cast<unsigned char>(separator));
  if (!quoted) csv_set_quote(&parser, '\0');

  bool is_sound = true;
  for_each_line(text, [&](Index number, std::string_view line) {
    if (reader.row.line == 0) reader.row.line = number;
    return is_sound = csv_parse(&parser, line.data(), line.size(), on_field, on_row, &reader) == line.size();
  });
  if (!is_sound || csv_fini(&parser, on_field, on_row, &reader) != 0)
    reader.result.misquoted = reader.row.line;
  return std::move(reader.result);
}

}  // namespace switchyard::detail
