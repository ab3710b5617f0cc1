// Rows of JSON results as an aligned table.
#pragma once

#include <algorithm>
#include <functional>
#include <string>

#include "command.hpp"

namespace cli {

struct Column {
  std::string title;
  std::function<std::string(const Json& row)> cell;
};

/// A key's value: text and whole numbers as they are, and a dash for null.
inline std::string plain(const Json& value) {
  return value.is_null() ? "-" : value.is_string() ? value.get<std::string>() : value.dump();
}

inline Column column(std::string title, const std::string& key) {
  return {std::move(title), [key](const Json& row) { return plain(row[key]); }};
}

/// With its deviation across seeds, where the row has one. A `unit` of "%" is for a share.
inline Column column(std::string title, const std::string& key, int decimals, const std::string& unit = "") {
  return {std::move(title), [=](const Json& row) {
            const auto rounded = [&](const Json& value) {
              return fmt::format("{:.{}f}", value.get<double>() * (unit == "%" ? 100 : 1), decimals);
            };
            if (row[key].is_null()) return plain(row[key]);
            const Json deviation = row.value(key + "_deviation", Json());
            return rounded(row[key]) + (deviation.is_null() ? "" : " +- " + rounded(deviation)) + unit;
          }};
}

/// What a capacity came to: the columns for capacity_figures().
inline sy::List<Column> capacity_columns() {
  const auto factor = [](const Json& row) {
    return row["capacity_factor"].is_null() ? std::string(row["group"].is_null() ? "-" : "dropless")
                                            : fmt::format("{}", row["capacity_factor"].get<double>());
  };
  return {{"factor", factor},
          column("group", "group"),
          column("rounding", "rounding"),
          column("capacity", "capacity"),
          column("dropped", "dropped_share", 2, "%"),
          column("slot use", "slot_use", 1, "%")};
}

/// The first column is set to the left, and the others to the right.
inline std::string table(const sy::List<Column>& columns, const Json& rows) {
  sy::List<std::string> lines(static_cast<Index>(rows.size()) + 1);
  for (const Column& each : columns) {
    sy::List<std::string> cells{each.title};
    for (const Json& row : rows) cells.push_back(each.cell(row));
    const std::size_t width = std::ranges::max(cells, {}, &std::string::size).size();
    for (Index i = 0; i < lines.size(); ++i) {
      lines[i] += &each == columns.data() ? fmt::format("{:<{}}", cells[i], width)
                                          : fmt::format("  {:>{}}", cells[i], width);
    }
  }
  std::string text;
  for (const std::string& line : lines) text += line + '\n';
  return text;
}

}  // namespace cli
