// Reads CSV or TSV as a table.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <switchyard/training/data/header_row.hpp>

namespace switchyard::detail {

inline Table rows_below(const HeaderRow& header, std::string_view text, char separator,
                        const std::string& file) {
  const std::string_view body = text.substr(header.end);
  DelimitedRows read = read_delimited(body, separator, true);
  // Spreadsheets quote the fields of a TSV file, and other programs do not.
  if (read.misquoted && separator == '\t') read = read_delimited(body, separator, false);
  if (read.misquoted) {
    refuse_line(
        file, header.line + *read.misquoted,
        "a quotation mark is unclosed, has a space outside it, or is inside a field without being doubled");
  }
  const auto has_swallowed_rows = [](const std::string& field) {
    return field.find('\n') != std::string::npos && field.find('\t') != std::string::npos;
  };
  Table table{.names = column_names(header.fields), .header_line = header.line};
  for (DelimitedRow& row : read.rows) {
    const Index line = header.line + row.line;
    // Files that were joined end to end repeat their header.
    if (row.fields == header.fields) continue;
    while (row.fields.size() > header.fields.size() && is_blank(row.fields.back())) row.fields.pop_back();
    if (separator == '\t' && std::ranges::any_of(row.fields, has_swallowed_rows))
      refuse_line(file, line, "a quotation mark opens a field that runs on over further rows");
    if (row.fields.size() != header.fields.size()) {
      refuse_line(file, line, "expected ", header.fields.size(), " fields separated by ",
                  separator == '\t' ? "tabs" : concat("'", separator, "'"), ", got ", row.fields.size(),
                  header.line > 0 ? "" : R"( (no header names the columns "input" and "target"))");
    }
    TableRow& added = table.rows.emplace_back(TableRow{line});
    added.cells.reserve(row.fields.size());
    for (std::string& field : std::exchange(row.fields, {}))
      added.cells.push_back({added.cells.size(), std::move(field)});
  }
  require(!table.rows.empty(), file, "there are no rows below the header");
  return table;
}

/// A header shows which separator is in use. Without one, it is `usual`, and there are two columns.
inline Table read_delimited_table(std::string_view text, char usual, const PairColumns& columns,
                                  const std::string& file) {
  require_short_lines(text, file);
  for (const char separator : {usual, ',', ';', '\t'}) {
    if (const std::optional<HeaderRow> header = find_header(text, separator, columns, file))
      return rows_below(*header, text, separator, file);
  }
  refuse_unknown_header(text, usual, columns, file);
  // The fields of a sound file may hold the other separators.
  const std::string_view first_line = text.substr(0, text.find('\n'));
  for (const char separator : {',', ';', '\t'}) {
    if (first_line.find(usual) == std::string_view::npos)
      refuse_unknown_header(text, separator, columns, file);
  }
  require(columns.input.empty() && columns.target.empty(), file, "no header has the columns that were named");
  return rows_below({}, text, usual, file);
}

}  // namespace switchyard::detail
