// Rows of results as CSV.
#pragma once

#include <string>

#include <csv.h>
#include <nlohmann/json.hpp>

namespace switchyard {

/// `rows` is an array of objects with the same keys. Text is quoted, and null is an empty field.
inline std::string to_csv(const nlohmann::ordered_json& rows) {
  std::string text;
  if (rows.empty()) return text;
  for (const auto& field : rows[0].items()) text += field.key() + ',';
  for (const nlohmann::ordered_json& row : rows) {
    text.back() = '\n';
    for (const nlohmann::ordered_json& value : row) {
      if (value.is_string()) {
        const auto& words = value.get_ref<const std::string&>();
        std::string quoted(2 * words.size() + 2, '\0');
        quoted.resize(csv_write(quoted.data(), quoted.size(), words.data(), words.size()));
        text += quoted;
      } else if (!value.is_null()) {
        text += value.dump();
      }
      text += ',';
    }
  }
  text.back() = '\n';
  return text;
}

}  // namespace switchyard
