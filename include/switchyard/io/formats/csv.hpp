// Rows of results as CSV.
#pragma once

#include <string>

#include <csv.h>
#include <nlohmann/json.hpp>

namespace switchyard {

namespace detail {

/// An apostrophe keeps a spreadsheet from running the text as a formula.
inline std::string csv_text(std::string words) {
  if (words.find_first_of("=+-@\t\r") == 0) words.insert(0, 1, '\'');
  std::string quoted(2 * words.size() + 2, '\0');
  quoted.resize(csv_write(quoted.data(), quoted.size(), words.data(), words.size()));
  return quoted;
}

inline std::string csv_field(const nlohmann::ordered_json& value) {
  if (value.is_string()) return csv_text(value.get<std::string>());
  if (value.is_null()) return "";
  return value.is_primitive() ? value.dump() : csv_text(value.dump());
}

}  // namespace detail

/// `rows` is an array of objects, and the first one's keys are the columns. Null is an empty field.
inline std::string to_csv(const nlohmann::ordered_json& rows) {
  std::string text;
  if (rows.empty() || rows[0].empty()) return text;
  for (const auto& column : rows[0].items()) {
    const bool is_plain = column.key().find_first_of(",\"\r\n\t=+-@") == std::string::npos;
    text += (is_plain ? column.key() : detail::csv_text(column.key())) + ',';
  }
  for (const nlohmann::ordered_json& row : rows) {
    text.back() = '\n';
    for (const auto& column : rows[0].items())
      text += detail::csv_field(row.value(column.key(), nlohmann::ordered_json())) + ',';
  }
  text.back() = '\n';
  return text;
}

}  // namespace switchyard
