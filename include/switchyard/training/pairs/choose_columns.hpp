// Chooses the columns that make up the input and the target, and refuses where that would be a guess.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include <switchyard/training/pairs/column_survey.hpp>
#include <switchyard/training/pairs/pair_columns.hpp>

namespace switchyard::detail {

/// Whether nearly every row has its target in `column`, at the end or beside a copy of one of the `others`.
/// A passage that merely mentions the answer is a fair input.
inline bool gives_target_away(const Table& table, Index column, Index target, const List<Index>& others) {
  if (is_among(" label_text label_name answers.answer_start ", table.names[column])) return true;
  const auto gives_away = [&](const TableRow& row) {
    const std::string_view text = trimmed(text_in(row, column));
    const auto contains = [&](Index other) {
      const std::string_view part = trimmed(text_in(row, other));
      return other != column && !part.empty() && text.contains(part);
    };
    return contains(target) &&
           (text.ends_with(trimmed(text_in(row, target))) || std::ranges::any_of(others, contains));
  };
  return 10 * std::ranges::count_if(table.rows, gives_away) >= 9 * table.rows.size();
}

/// Whether some rows have the same input and different targets, and `column` differs wherever they do.
inline bool tells_targets_apart(const Table& table, Index column, Index input, const List<Index>& target) {
  std::map<std::string_view, const TableRow*> by_input;
  std::map<std::pair<std::string_view, std::string_view>, const TableRow*> by_both;
  bool has_conflict = false;
  for (const TableRow& row : table.rows) {
    const auto conflicts = [&](auto& first_rows, const auto& key) {
      const TableRow& first = *first_rows.try_emplace(key, &row).first->second;
      return std::ranges::any_of(target, [&](Index i) { return text_in(first, i) != text_in(row, i); });
    };
    if (conflicts(by_both, std::pair(text_in(row, input), text_in(row, column)))) return false;
    has_conflict = conflicts(by_input, text_in(row, input)) || has_conflict;
  }
  return has_conflict;
}

class ColumnChooser {
 public:
  ColumnChooser(const Table& table, const PairColumns& columns, const std::string& file)
      : table_(table),
        columns_(columns),
        file_(file),
        choice_(table.names, columns),
        surveys_(table.names.size()) {
    require_names();
    for (const TableRow& row : table.rows) {
      for (const Cell& cell : row.cells) surveys_[cell.column].add(cell);
    }
    if (columns.target.empty()) {
      prefer_text(choice_.target);
      require_one(choice_.target, "target", columns.target_setting);
    }
    if (columns.input.empty()) {
      prefer_text(choice_.input);
      require_no_further_text();
      require_one(choice_.input, "input", columns.input_setting);
      require_input_decides();
    }
  }

  [[nodiscard]] const ColumnChoice& choice() const { return choice_; }

 private:
  [[nodiscard]] ColumnRole role(Index column) const { return surveys_[column].role(table_.names[column]); }
  [[nodiscard]] std::string quoted(const List<Index>& places) const {
    return quoted_names(names_at(table_.names, places));
  }
  void refuse(const auto&... parts) const { refuse_line(file_, table_.header_line, parts...); }

  /// A list is in use if the target is one of its items.
  [[nodiscard]] bool is_unused(Index column) const {
    return column != choice_.input[0] && std::ranges::none_of(choice_.target, [&](Index i) {
             return i == column || table_.names[i].starts_with(table_.names[column] + '.');
           });
  }

  void require_names() const {
    if (!choice_.has_both()) refuse(missing_columns(table_.names, columns_));
    for (const List<std::string>* wanted : {&columns_.input, &columns_.target}) {
      for (const std::string& name : *wanted) {
        if (find_named(table_.names, {name}).size() > 1)
          refuse("two columns are called \"", name, "\": rename one");
      }
    }
  }

  void prefer_text(List<Index>& places) const {
    const auto holds_text = [&](Index i) { return role(i) == ColumnRole::text; };
    if (std::ranges::any_of(places, holds_text))
      std::erase_if(places, [&](Index i) { return !holds_text(i); });
  }

  void require_one(const List<Index>& places, const char* side, const std::string& setting) const {
    if (places.size() > 1)
      refuse("any of ", quoted(places), " could be the ", side, ": name one or more with ", setting);
  }

  /// One column of figures is taken for bookkeeping. Several may be operands, or options to choose from.
  void require_no_further_text() const {
    const auto is_spare = [&](Index i, ColumnRole wanted) { return is_unused(i) && role(i) == wanted; };
    const Index count = table_.names.size();
    const Index figures =
        places_where(count, [&](Index i) { return is_spare(i, ColumnRole::figures); }).size();
    const List<Index> parts = places_where(count, [&](Index i) {
      return i == choice_.input[0] || is_spare(i, ColumnRole::text) ||
             (figures > 1 && is_spare(i, ColumnRole::figures));
    });
    if (parts.size() > 1) refuse("the input may be spread over ", quoted(parts), ". ", advice(parts));
  }

  void require_input_decides() const {
    const Index input = choice_.input[0];
    for (Index i = 0; i < table_.names.size(); ++i) {
      const std::string& name = table_.names[i];
      if (!is_unused(i) || is_index_name(name) || is_row_mark_name(name) || surveys_[i].has_only_ids())
        continue;
      if (tells_targets_apart(table_, i, input, choice_.target))
        refuse("equal inputs have different targets, and ", quoted({i}), " tells them apart. ",
               advice({input, i}));
    }
  }

  [[nodiscard]] std::string advice(List<Index> parts) const {
    constexpr Index most_parts = 32;
    if (parts.size() > most_parts) parts.resize(most_parts);
    List<Index> fair;
    List<Index> telling;
    for (const Index i : parts)
      (gives_target_away(table_, i, choice_.target[0], parts) ? telling : fair).push_back(i);
    // In a task such as copying, the input itself holds the target.
    if (fair.empty()) fair.swap(telling);
    return concat("Name the columns to join, in order, as in ", columns_.input_setting, " \"",
                  first_characters(with_commas(names_at(table_.names, fair)), 200),
                  fair.size() > 1 ? "\", or name one alone" : "\"",
                  telling.empty()
                      ? ""
                      : ". Leave out " + quoted(telling) + ", which would put the target into the input");
  }

  const Table& table_;
  const PairColumns& columns_;
  const std::string& file_;
  ColumnChoice choice_;
  List<ColumnSurvey> surveys_;
};

inline ColumnChoice choose_columns(const Table& table, const PairColumns& columns, const std::string& file) {
  return ColumnChooser(table, columns, file).choice();
}

}  // namespace switchyard::detail
