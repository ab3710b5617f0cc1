// Each stage of tokenizer.json is null, one step, or a Sequence of stages.
#pragma once

#include <string>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/io/formats/json.hpp>

namespace switchyard::detail {

inline const nlohmann::json& array_at(const JsonObject& object, const std::string& key) {
  if (!object.at(key).is_array()) object.refuse(key, "a list");
  return object.at(key);
}

/// The steps of the stage `key`, in order. A Sequence keeps its members under `list_key`.
inline List<JsonObject> steps_of(const JsonObject& description, const std::string& key,
                                 const std::string& list_key) {
  List<JsonObject> steps;
  if (!description.has(key)) return steps;
  for (List<JsonObject> waiting{description.object(key)}; !waiting.empty();) {
    const JsonObject step = std::move(waiting.back());
    waiting.pop_back();
    if (step.get<std::string>("type") != "Sequence") {
      steps.push_back(step);
      continue;
    }
    const nlohmann::json& members = array_at(step, list_key);
    for (auto member = members.rbegin(); member != members.rend(); ++member)
      waiting.emplace_back(*member, step.source());
  }
  return steps;
}

}  // namespace switchyard::detail
