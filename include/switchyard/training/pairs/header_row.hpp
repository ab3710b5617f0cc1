// Finds the header of a CSV or TSV file, and with it the separator.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include <switchyard/training/pairs/column_survey.hpp>
#include <switchyard/training/pairs/delimited.hpp>
#include <switchyard/training/pairs/pair_columns.hpp>

namespace switchyard::detail {

inline constexpr Index longest_title = 20;  ///< In lines.

struct HeaderRow {
  Index line = 0;       ///< 0: there is none.
  std::size_t end = 0;  ///< In bytes.
  List<std::string> fields = List<std::string>(2);
  bool is_spaced = false;  ///< Typed as "input, target".
};

inline Index count_filled(const List<std::string>& fields) {
  return fields.size() - std::ranges::count_if(fields, is_blank);
}

/// A column without a name, such as the index that pandas writes, goes by its number.
inline List<std::string> column_names(const List<std::string>& fields) {
  List<std::string> names;
  for (const std::string& field : fields)
    names.push_back(is_blank(field) ? concat("column ", names.size() + 1) : std::string(trimmed(field)));
  return names;
}

inline bool is_spaced(std::string_view header, char separator) {
  return separator != '\t' && header.find(std::string{separator, ' '}) == header.find(separator) &&
         !header.contains(std::string{' ', separator});
}

/// The first row that names an input and a target. Rows above it are a title.
inline std::optional<HeaderRow> find_header(std::string_view text, char separator, const PairColumns& columns,
                                            const std::string& file) {
  std::optional<HeaderRow> header;
  std::size_t end = 0;
  Index widest_above = 0;
  for_each_line(text, [&](Index number, std::string_view line) {
    end += line.size();
    for (const DelimitedRow& row : read_delimited(line, separator, Quoting::padded).rows) {
      const ColumnChoice choice(column_names(row.fields), columns);
      if (!choice.has_both()) {
        widest_above = std::max(widest_above, count_filled(row.fields));
        continue;
      }
      header = {number, end, row.fields, is_spaced(line, separator)};
      if (widest_above >= row.fields.size() && columns.input.empty() &&
          plain_name(row.fields[choice.input[0]]) != "input") {
        refuse_line(file, number, "this could be a pair, or the header under a title: put the header first");
      }
    }
    return !header && number <= longest_title;
  });
  return header;
}

/// Without the signs around it and a remark after it: "<target>", "Target [de]" and "target:de" are one name.
inline std::string_view bare_name(std::string_view field) {
  constexpr std::string_view signs = " \t\n#*?'\"`<>[]{}()_$@|=:";
  field.remove_prefix(std::min(field.find_first_not_of(signs), field.size()));
  field = field.substr(0, field.find_first_of("([{<:"));
  return field.substr(0, field.find_last_not_of(signs) + 1);
}

inline bool could_be_name(std::string_view field) {
  field = trimmed(field);
  const auto fits = [](char c) {
    return is_letter(c) || is_digit(c) || std::string_view(" _-./()").contains(c);
  };
  return !field.empty() && field.size() <= 40 && count_words(field) <= 3 && is_letter(field.front()) &&
         !field.ends_with('.') && std::ranges::all_of(field, fits);
}

/// Whether nine in ten values below `rows[first]` are of another kind than it has in `column`.
inline bool stands_out(const List<DelimitedRow>& rows, Index first, Index column) {
  const std::string& name = rows[first].fields[column];
  List<std::string_view> values;
  for (Index i = first + 1; i < rows.size(); ++i) {
    if (column < rows[i].fields.size()) values.emplace_back(rows[i].fields[column]);
  }
  const auto is_unlike = [&](std::string_view value) {
    const bool is_class = std::ranges::count(values, value) >= 4;
    return is_class || !could_be_name(value) || count_words(value) > count_words(name) ||
           value.size() > 2 * name.size() + 4 || (name.contains('_') && !value.contains('_'));
  };
  return values.size() >= 2 && !std::ranges::contains(values, name) &&
         10 * std::ranges::count_if(values, is_unlike) >= 9 * values.size();
}

/// The bare names of `rows[first]`. A start that most rows share, such as "question:", belongs to the pairs.
inline List<std::string_view> possible_names(const List<DelimitedRow>& rows, Index first) {
  List<std::string_view> names;
  for (const std::string& field : rows[first].fields) {
    const Index column = names.size();
    const std::string_view name = bare_name(field);
    const Index sharing = std::count_if(rows.begin() + first + 1, rows.end(), [&](const DelimitedRow& row) {
      return column < row.fields.size() && bare_name(row.fields[column]) == name;
    });
    names.push_back(2 * sharing > rows.size() - first - 1 ? std::string_view() : name);
  }
  return names;
}

/// Whether one field speaks of an input and another of a target, as in "The answer we expect,The question
/// asked".
inline bool speaks_of_both_sides(const List<std::string_view>& names) {
  constexpr Index most_words = 8;
  const auto speaks_of = [&](const auto& is_side) {
    return places_where(names.size(), [&](Index i) {
      return count_words(names[i]) <= most_words && any_word(names[i], is_side);
    });
  };
  const List<Index> inputs = speaks_of(is_input_name);
  const List<Index> targets = speaks_of(is_target_name);
  return !inputs.empty() && !targets.empty() && (inputs.size() > 1 || inputs != targets);
}

inline bool looks_like_header(const List<DelimitedRow>& rows, Index first) {
  const List<std::string>& fields = rows[first].fields;
  // pandas numbers the columns that have no names.
  if (fields == List<std::string>{"0", "1"})
    return first + 1 < rows.size() && !std::ranges::all_of(rows[first + 1].fields, is_number);
  const List<std::string_view> names = possible_names(rows, first);
  if (std::ranges::any_of(names, is_input_name) || std::ranges::any_of(names, is_target_name) ||
      speaks_of_both_sides(names))
    return true;
  const auto is_unfit = [&](Index i) { return !is_blank(fields[i]) && !could_be_name(names[i]); };
  if (!places_where(fields.size(), is_unfit).empty()) return false;
  if (std::ranges::count_if(names, is_language_name) >= 2) return true;
  // Many files of pairs begin with a question that is shorter than the rest.
  const bool asks =
      std::ranges::any_of(fields, [](const std::string& field) { return field.ends_with('?'); });
  const auto is_name = [&](Index i) {
    return !names[i].empty() && (any_word(names[i], is_header_word) || (!asks && stands_out(rows, first, i)));
  };
  return !places_where(fields.size(), is_name).empty();
}

/// For a file in which find_header() found none. Its first row must not become a pair if it names the
/// columns.
inline void refuse_unknown_header(std::string_view text, char separator, const PairColumns& columns,
                                  const std::string& file) {
  constexpr Index lines_to_compare = 200;
  std::size_t end = 0;
  for_each_line(text, [&](Index number, std::string_view line) {
    end += line.size();
    return number < lines_to_compare;
  });
  const DelimitedRows read = read_delimited(text.substr(0, end), separator);
  const auto is_wide = [](const DelimitedRow& row) { return count_filled(row.fields) >= 2; };
  const auto first = std::ranges::find_if(read.rows, is_wide);
  if (first == read.rows.end() || first->line > longest_title + 1) return;
  const std::string problem = missing_columns(column_names(first->fields), columns);
  if (!columns.input.empty() || !columns.target.empty()) refuse_line(file, first->line, problem);
  if (looks_like_header(read.rows, first - read.rows.begin())) {
    refuse_line(file, first->line, "this looks like a header: ", problem,
                R"(. If it is a pair, put a header with "input" and "target" above it)");
  }
}

}  // namespace switchyard::detail
