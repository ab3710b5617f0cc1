// Finds the columns of the input and the target by their names.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include <switchyard/io/files/utf8.hpp>
#include <switchyard/training/pairs/column_names.hpp>

namespace switchyard {

/// Names of columns or keys, in any letter case. Several are joined with a space, without the empty ones.
/// With none, the column is found by its usual names.
struct PairColumns {
  List<std::string> input{};
  List<std::string> target{};
  // What a message calls the two settings above.
  std::string input_setting = "PairColumns::input";
  std::string target_setting = "PairColumns::target";
};

/// For a message: the first names, each in quotation marks.
inline std::string quoted_names(const List<std::string>& names) {
  constexpr Index most = 12;
  std::string text;
  for (Index i = 0; i < std::min(names.size(), most); ++i)
    text += concat(i > 0 ? ", \"" : "\"", detail::first_characters(names[i], 60), '"');
  return names.size() > most ? concat(text, " and ", names.size() - most, " more") : text;
}

namespace detail {

inline std::string with_commas(const List<std::string>& names) {
  std::string text;
  for (const std::string& name : names) text += name + ',';
  return text.substr(0, text.size() - 1);
}

inline List<Index> places_where(Index count, const auto& holds) {
  List<Index> places;
  for (Index i = 0; i < count; ++i) {
    if (holds(i)) places.push_back(i);
  }
  return places;
}

inline List<std::string> names_at(const List<std::string>& names, const List<Index>& places) {
  List<std::string> found;
  for (const Index place : places) found.push_back(names[place]);
  return found;
}

/// The places of the `wanted` names in their order, or none if one is missing.
inline List<Index> find_named(const List<std::string>& names, const List<std::string>& wanted) {
  const auto find = [&](std::string_view name) {
    return places_where(names.size(),
                        [&](Index i) { return lower_case(names[i]) == lower_case(trimmed(name)); });
  };
  // A name may have a comma of its own, at which a command line splits it.
  List<Index> places = find(with_commas(wanted));
  if (!places.empty()) return places;
  for (const std::string& name : wanted) {
    const List<Index> found = find(name);
    if (found.empty()) return {};
    places.append_range(found);
  }
  return places;
}

/// The columns that could be the input and the target, by their names alone.
struct ColumnChoice {
  ColumnChoice(const List<std::string>& names, const PairColumns& columns) {
    if (!columns.input.empty()) input = find_named(names, columns.input);
    if (!columns.target.empty()) target = find_named(names, columns.target);
    const auto usual = [&](const auto& is_usual, const List<Index>& taken) {
      return places_where(names.size(),
                          [&](Index i) { return is_usual(names[i]) && !std::ranges::contains(taken, i); });
    };
    if (columns.input.empty()) input = usual(is_input_name, target);
    if (columns.target.empty()) target = usual(is_target_name, columns.input.empty() ? List<Index>{} : input);
  }

  [[nodiscard]] bool has_both() const { return !input.empty() && !target.empty(); }

  List<Index> input;
  List<Index> target;
};

/// Why `names` give no input or no target, and what to do about it.
inline std::string missing_columns(const List<std::string>& names, const PairColumns& columns) {
  const std::string present = names.empty() ? "no columns" : "the columns " + quoted_names(names);
  for (const List<std::string>* wanted : {&columns.input, &columns.target}) {
    if (wanted->empty() || !find_named(names, *wanted).empty()) continue;
    const auto is_missing = [&](const std::string& name) { return find_named(names, {name}).empty(); };
    return concat("there is no column \"", *std::ranges::find_if(*wanted, is_missing), "\": the file has ",
                  present);
  }
  const ColumnChoice choice(names, columns);
  const bool lacks_both = choice.input.empty() && choice.target.empty();
  return concat("the file has ", present, ", and none is known as the ",
                lacks_both             ? "input or the target: name them with "
                : choice.input.empty() ? "input: name it with "
                                       : "target: name it with ",
                choice.input.empty() ? columns.input_setting : "", lacks_both ? " and " : "",
                choice.target.empty() ? columns.target_setting : "");
}

}  // namespace detail
}  // namespace switchyard
