// The rows of a file of pairs, whatever its format.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/core/error.hpp>

namespace switchyard {

inline constexpr std::size_t longest_line = 16'000'000;  ///< In bytes, of one pair or one prompt.

namespace detail {

struct Cell {
  enum class Kind : std::uint8_t { text, null, not_finite, list_of_one, list, object };

  Index column = 0;
  std::string text{};  ///< A number is spelled as in the file. A list or an object has the values inside it.
  Kind kind = Kind::text;
};

/// A row lists only the cells that it has, since every row of JSON may bring keys of its own.
struct TableRow {
  Index line = 0;
  List<Cell> cells{};
};

/// Empty where the row has no such cell.
inline std::string_view text_in(const TableRow& row, Index column) {
  const auto cell = std::ranges::find(row.cells, column, &Cell::column);
  return cell == row.cells.end() ? std::string_view() : cell->text;
}

struct Table {
  List<std::string> names{};
  List<TableRow> rows{};
  Index header_line = 0;  ///< 0 where there is no such line.
};

template <class... Parts>
[[noreturn]] void refuse_line(const std::string& file, Index line, const Parts&... parts) {
  fail(line > 0 ? concat(file, ", line ", line) : file, parts...);
}

/// Calls `body(line number, line with its "\n")` until that returns false.
void for_each_line(std::string_view text, const auto& body) {
  for (Index number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    if (!body(number, line)) return;
    text.remove_prefix(line.size());
  }
}

inline void require_short_lines(std::string_view text, const std::string& file) {
  for_each_line(text, [&](Index number, std::string_view line) {
    if (line.size() > longest_line)
      refuse_line(file, number, "a line may have at most ", longest_line, " bytes");
    return true;
  });
}

inline std::string_view trimmed(std::string_view text) {
  constexpr std::string_view spaces = " \t\n";
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  return text.substr(0, text.find_last_not_of(spaces) + 1);
}

inline bool is_blank(std::string_view text) { return trimmed(text).empty(); }

inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower)
    letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return lower;
}

}  // namespace detail
}  // namespace switchyard
