// Reads a run's metrics.jsonl, and tells it from a file of that name that something else has written.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <initializer_list>
#include <string_view>

#include <switchyard/core/basics/function_ref.hpp>
#include <switchyard/io/formats/json.hpp>

namespace switchyard::detail {

[[noreturn]] inline void refuse_metrics(const std::filesystem::path& file) {
  fail(file.string(),
       "is not the log that this run wrote, and will not be replaced: move it away, and resume");
}

/// A line is about a step or about an evaluation.
inline bool is_metrics_line(const nlohmann::json& line) {
  const auto has_numbers = [&](std::initializer_list<const char*> keys) {
    return std::ranges::all_of(keys,
                               [&](const char* key) { return line.contains(key) && line[key].is_number(); });
  };
  return has_numbers({"step", "heldout_loss", "heldout_dropped_share"}) ||
         (has_numbers({"step", "loss", "balance_loss", "gradient_norm", "dropped_share"}) &&
          line.contains("layers"));
}

/// What a kill leaves of a line, or the zeros that a power cut leaves in its place.
inline bool is_start_of_metrics_line(std::string_view text) {
  text = text.substr(0, text.find_last_not_of('\0') + 1);
  return std::ranges::any_of(
      std::array<std::string_view, 2>{R"({"balance_loss":)", R"({"heldout_dropped_share":)"},
      [&](std::string_view start) { return text.starts_with(start) || start.starts_with(text); });
}

/// Calls `body(text with its line end, values)` for each whole line. Any other kind of file is refused.
inline void for_each_metrics_line(const std::filesystem::path& file,
                                  FunctionRef<void(std::string_view, const nlohmann::json&)> body) {
  if (!is_present(file)) return;
  const MappedFile log(file);
  std::string_view rest = log.text();
  while (const std::size_t length = rest.find('\n') + 1) {
    const nlohmann::json line = nlohmann::json::parse(rest.substr(0, length), nullptr, false);
    if (!is_metrics_line(line)) refuse_metrics(file);
    body(rest.substr(0, length), line);
    rest.remove_prefix(length);
  }
  if (!is_start_of_metrics_line(rest)) refuse_metrics(file);
}

}  // namespace switchyard::detail
