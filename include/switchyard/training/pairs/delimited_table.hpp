// Reads CSV or TSV as a table.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <switchyard/training/pairs/header_row.hpp>

namespace switchyard::detail {

/// Where the header has a space after each separator, that space is no part of the fields below either.
inline DelimitedRows read_body(const HeaderRow& header, std::string_view body, char separator) {
  DelimitedRows read = read_delimited(body, separator);
  if (!header.is_spaced) return read;
  if (read.misquoted) return read_delimited(body, separator, Quoting::padded);
  for (DelimitedRow& row : read.rows) {
    for (Index i = 1; i < row.fields.size(); ++i)
      row.fields[i].erase(0, row.fields[i].starts_with(' ') ? 1 : 0);
  }
  return read;
}

inline Table rows_below(const HeaderRow& header, std::string_view text, char separator,
                        const std::string& file) {
  DelimitedRows read = read_body(header, text.substr(header.end), separator);
  if (read.misquoted) {
    refuse_line(
        file, header.line + *read.misquoted,
        "a quotation mark is unclosed, has a space outside it, or is inside a field without being doubled");
  }
  const auto has_swallowed_rows = [](const std::string& field) {
    return field.contains('\n') && field.contains('\t');
  };
  Table table{.names = column_names(header.fields), .header_line = header.line};
  for (DelimitedRow& row : read.rows) {
    const Index line = header.line + row.line;
    // Files that were joined end to end repeat their header.
    if (std::ranges::equal(row.fields, header.fields, {}, trimmed, trimmed)) continue;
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

/// The number of fields that every row has, or 0 if they differ or are misquoted.
inline Index even_width(std::string_view text, char separator) {
  const DelimitedRows read = read_delimited(text, separator, Quoting::strict);
  const auto width_of = [](const DelimitedRow& row) { return row.fields.size(); };
  const bool is_even =
      !read.misquoted && !read.rows.empty() &&
      std::ranges::adjacent_find(read.rows, std::not_equal_to(), width_of) == read.rows.end();
  return is_even ? width_of(read.rows[0]) : 0;
}

/// Spreadsheets also save ".csv" with semicolons or tabs, and then leave the commas in a field unquoted.
inline char separator_without_header(std::string_view text, char usual, const std::string& file) {
  for (const char other : {';', '\t'}) {
    if (usual != ',' || !text.contains(other) || even_width(text, other) != 2) continue;
    require(
        even_width(text, usual) < 2, file, "every row has a comma and a ", other == ';' ? "semicolon" : "tab",
        R"(, and either could separate its fields: put a header with "input" and "target" above the first pair)");
    return other;
  }
  return usual;
}

/// A header shows which separator is in use. Without one, there are two columns.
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
    if (!first_line.contains(usual)) refuse_unknown_header(text, separator, columns, file);
  }
  require(columns.input.empty() && columns.target.empty(), file, "no header has the columns that were named");
  const char separator = separator_without_header(text, usual, file);
  if (separator != usual) refuse_unknown_header(text, separator, columns, file);
  Table table = rows_below({}, text, separator, file);
  const TableRow& first = table.rows.front();
  if (std::ranges::any_of(first.cells, is_blank, &Cell::text)) {
    refuse_line(
        file, first.line,
        R"(this could be a title, or half a pair: put a header with "input" and "target" above the first pair)");
  }
  return table;
}

}  // namespace switchyard::detail
