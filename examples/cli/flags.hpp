// What the groups of flags are made of. An optional flag overrides a preset or a checkpoint when it is given.
#pragma once

#include <charconv>
#include <map>
#include <optional>
#include <ranges>
#include <string>
#include <vector>

#include "command.hpp"

namespace cli {

template <class Value, class Target>
void override_with(const std::optional<Value>& flag, Target& target) {
  if (flag) target = *flag;  // NOLINT(bugprone-optional-value-conversion): not every target is optional
}

/// A flag whose value is the name_of() one of `choices`. For a list of choices, it is a list of names.
template <class Choice, class Target>
CLI::Option* add_choice(CLI::App& app, const std::string& flag, Target& target,
                        std::span<const Choice> choices, const std::string& help) {
  constexpr bool is_list = std::ranges::range<Target>;
  using Given = std::conditional_t<is_list, std::vector<std::string>, std::string>;
  std::vector<std::string> names;
  std::map<std::string, Choice> by_name;
  for (const Choice choice : choices) by_name[names.emplace_back(name_of(choice))] = choice;
  const auto choose = [&target, by_name](const Given& given) {
    if constexpr (is_list) {
      target.clear();
      for (const std::string& name : given) target.push_back(by_name.at(name));
    } else {
      target = by_name.at(given);
    }
  };
  return app.add_option_function<Given>(flag, choose, help)->check(CLI::IsMember(names));
}

template <class Choice, class Target>
CLI::Option* add_choice(CLI::App& app, const std::string& flag, Target& target,
                        std::initializer_list<Choice> choices, const std::string& help) {
  return add_choice<Choice>(app, flag, target, std::span<const Choice>(choices), help);
}

/// For a flag that takes a number or one other word.
template <class Number>
Number parse_number(const std::string& text, const std::string& what, const std::string& other_word) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  sy::require(error == std::errc() && end == text.data() + text.size(), what, "expected a number or '",
              other_word, "', got '", text, "'");
  return value;
}

}  // namespace cli
