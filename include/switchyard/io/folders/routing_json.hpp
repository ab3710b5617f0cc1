// Routing options as JSON, for the `switchyard` key of config.json.
#pragma once

#include <optional>
#include <string>
#include <type_traits>

#include <switchyard/io/formats/json.hpp>
#include <switchyard/routing/options.hpp>

namespace switchyard {
namespace detail {

/// C, for a capacity made by slots().
inline Index slot_count(const Capacity& capacity) { return capacity.per_expert(0, 1); }

inline nlohmann::json option_json(const Capacity& capacity) {
  if (capacity.library() != Library::megatron)
    return {{"factor", capacity.factor()}, {"like", name_of(capacity.library())}};
  if (capacity.kind() == Capacity::Kind::factor) return {{"factor", capacity.factor()}};
  if (capacity.kind() == Capacity::Kind::slots) return {{"slots", slot_count(capacity)}};
  return "dropless";
}

template <class T>
nlohmann::json option_json(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return name_of(value);
  } else {
    return value;
  }
}

template <class T>
nlohmann::json option_json(const std::optional<T>& value) {
  return value ? option_json(*value) : nullptr;
}

template <class T>
T read_option(const JsonObject& object, const std::string& key, std::type_identity<T> /*type*/) {
  if constexpr (std::is_enum_v<T>) {
    for (const T choice : choices_for(T{})) {
      if (object.get<std::string>(key) == name_of(choice)) return choice;
    }
    object.refuse(key, listed(choices_for(T{}), " or ", [](T choice) { return name_of(choice); }));
  } else {
    return object.get<T>(key);
  }
}

inline Capacity read_option(const JsonObject& object, const std::string& key,
                            std::type_identity<Capacity> /*type*/) {
  if (object.at(key) == "dropless") return dropless();
  if (object.at(key).is_object() && object.at(key).size() == 1 + object.at(key).count("like")) {
    const JsonObject given = object.object(key);
    if (const auto value = given.get<double>("factor", 0); value > 0)
      return factor(value).like(given.has("like") ? read_option(given, "like", std::type_identity<Library>{})
                                                  : Library::megatron);
    if (const auto count = given.get<Index>("slots", 0); count > 0) return slots(count);
  }
  object.refuse(key, R"("dropless", {"factor": F} or {"slots": C}, with a number above 0)");
}

template <class T>
std::optional<T> read_option(const JsonObject& object, const std::string& key,
                             std::type_identity<std::optional<T>> /*type*/) {
  return object.has(key) ? std::optional(read_option(object, key, std::type_identity<T>{})) : std::nullopt;
}

/// A misspelt option would otherwise fall back to its default unseen.
inline void require_known_keys(const JsonObject& given, const nlohmann::json& known) {
  for (const auto& item : given.values().items()) {
    require(known.contains(item.key()), given.source(), "unknown key ", item.key());
  }
}

}  // namespace detail

inline nlohmann::json to_json(const RoutingOptions& routing) {
  nlohmann::json values;
  RoutingOptions::for_each_field([&](const RoutingField& field, auto member) {
    values[std::string(field.key)] = detail::option_json(routing.*member);
  });
  return values;
}

/// The reverse of to_json(). A missing key has its default.
inline RoutingOptions read_routing_options(const JsonObject& given) {
  RoutingOptions routing;
  detail::require_known_keys(given, to_json(routing));
  RoutingOptions::for_each_field([&]<class T>(const RoutingField& field, T RoutingOptions::* member) {
    const std::string key(field.key);
    if (given.has(key)) routing.*member = detail::read_option(given, key, std::type_identity<T>{});
  });
  return routing;
}

}  // namespace switchyard
