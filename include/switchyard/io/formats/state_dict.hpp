// Finds a model's weights among the other things in a training checkpoint.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>

#include <switchyard/io/formats/pickle.hpp>

namespace switchyard::detail {

inline constexpr std::array<std::string_view, 4> state_dict_keys{"state_dict", "model_state_dict", "model",
                                                                 "module"};

struct StateDict {
  Index number = 0;     ///< Of its value in the pickle.
  std::string entry{};  ///< The keys that lead to it, as "model.state_dict". Empty: it is the whole pickle.
};

/// The dictionary under one of state_dict_keys, or else value `number` itself if it has a tensor. An entry
/// without tensors, such as the settings under "model", is passed over.
inline std::optional<StateDict> state_dict_in(const Pickle& pickle, Index number, const std::string& file,
                                              Index levels_left = 2) {
  using Kind = Pickle::Kind;
  if (pickle.kind_of(number) != Kind::dictionary) return std::nullopt;
  const List<Index>& items = pickle.as(Kind::dictionary, number, "a dictionary").items;
  const auto value_of = [&](std::string_view key) -> std::optional<Index> {
    for (Index i = 0; i < items.size(); i += 2) {
      if (pickle.kind_of(items[i]) == Kind::text && pickle.as(Kind::text, items[i], "a key").text == key) {
        return items[i + 1];
      }
    }
    return std::nullopt;
  };

  std::optional<StateDict> found;
  for (const std::string_view key : state_dict_keys) {
    const auto value = levels_left > 0 ? value_of(key) : std::nullopt;
    const auto inner = value ? state_dict_in(pickle, *value, file, levels_left - 1) : std::nullopt;
    if (!inner || (found && found->number == inner->number)) continue;
    const std::string entry = concat(key, inner->entry.empty() ? "" : ".", inner->entry);
    if (found) {
      fail(file, "the training checkpoint has weights under both ", found->entry, " and ", entry,
           ": save the state_dict that you mean by itself");
    }
    found = {inner->number, entry};
  }
  const auto is_tensor = [&](Index item) { return pickle.kind_of(item) == Kind::call; };
  return !found && std::ranges::any_of(items, is_tensor) ? StateDict{number} : found;
}

/// A training checkpoint that keeps its weights under some other key is refused, with the keys that it has.
inline StateDict find_state_dict(const Pickle& pickle, const std::string& file) {
  using Kind = Pickle::Kind;
  StateDict found = state_dict_in(pickle, pickle.root(), file).value_or(StateDict{pickle.root()});
  const List<Index>& items = pickle.as(Kind::dictionary, found.number, "a dictionary of tensors").items;
  constexpr std::size_t most_listed = 300;
  std::string keys;
  bool is_checkpoint = false;
  for (Index i = 0; i < items.size(); i += 2) {
    if (pickle.kind_of(items[i]) != Kind::text) continue;
    const std::string_view key = pickle.name(items[i], "a key");
    if (keys.size() < most_listed) keys += concat(keys.empty() ? "" : ", ", key);
    is_checkpoint = is_checkpoint || pickle.kind_of(items[i + 1]) == Kind::dictionary ||
                    std::ranges::contains(state_dict_keys, key);
  }
  require(!is_checkpoint, file,
          "this is a training checkpoint with no dictionary of tensors under state_dict, ",
          "model_state_dict, model or module. It has ", keys, ": save the model's state_dict() by itself");
  return found;
}

}  // namespace switchyard::detail
