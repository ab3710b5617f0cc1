// Routing options as JSON, for the `switchyard` key of config.json.
#pragma once

#include <optional>
#include <string>

#include <switchyard/io/formats/json.hpp>
#include <switchyard/routing/options.hpp>

namespace switchyard {
namespace detail {

/// C, for a capacity made by slots().
inline Index slot_count(const Capacity& capacity) { return capacity.per_expert(0, 1); }

inline nlohmann::json capacity_json(const std::optional<Capacity>& capacity) {
  if (!capacity) return nullptr;
  if (capacity->kind() == Capacity::Kind::factor) return {{"factor", capacity->factor()}};
  if (capacity->kind() == Capacity::Kind::slots) return {{"slots", slot_count(*capacity)}};
  return "dropless";
}

inline std::optional<Capacity> read_capacity(const JsonObject& routing, const std::string& key) {
  if (!routing.has(key)) return std::nullopt;
  if (routing.at(key) == "dropless") return dropless();
  if (routing.at(key).is_object() && routing.at(key).size() == 1) {
    const JsonObject given = routing.object(key);
    if (const auto value = given.get<double>("factor", 0); value > 0) return factor(value);
    if (const auto count = given.get<Index>("slots", 0); count > 0) return slots(count);
  }
  routing.refuse(key, R"("dropless", {"factor": F} or {"slots": C}, with a number above 0)");
}

/// `usual`, unless `key` is the name_of() `other`.
template <class Choice>
Choice read_choice(const JsonObject& object, const std::string& key, Choice usual, Choice other) {
  const auto name = object.find<std::string>(key);
  if (!name || *name == name_of(usual)) return usual;
  if (*name != name_of(other)) object.refuse(key, concat(name_of(usual), " or ", name_of(other)));
  return other;
}

/// A misspelt option would otherwise fall back to its default unseen.
inline void require_known_keys(const JsonObject& given, const nlohmann::json& known) {
  for (const auto& item : given.values().items()) {
    require(known.contains(item.key()), given.source(), "unknown key ", item.key());
  }
}

}  // namespace detail

inline nlohmann::json to_json(const RoutingOptions& routing) {
  return {{"capacity", detail::capacity_json(routing.capacity)},
          {"evaluation_capacity", detail::capacity_json(routing.evaluation_capacity)},
          {"group", name_of(routing.group)},
          {"top_k", routing.top_k},
          {"renormalize", routing.renormalize},
          {"priority", name_of(routing.priority)},
          {"reroute_rounds", routing.reroute_rounds},
          {"fixed_shape", routing.fixed_shape},
          {"jitter", routing.jitter},
          {"balance_weight", routing.balance_weight},
          {"z_weight", routing.z_weight},
          {"bfloat16_router", routing.bfloat16_router},
          {"filling", routing.filling ? nlohmann::json(name_of(*routing.filling)) : nullptr},
          {"gate_scale", routing.gate_scale}};
}

/// The reverse of to_json(). A missing key has its default.
inline RoutingOptions read_routing_options(const JsonObject& given) {
  const RoutingOptions usual;
  detail::require_known_keys(given, to_json(usual));
  return {.capacity = detail::read_capacity(given, "capacity"),
          .evaluation_capacity = detail::read_capacity(given, "evaluation_capacity"),
          .group = detail::read_choice(given, "group", Group::batch, Group::sequence),
          .top_k = given.get<Index>("top_k", usual.top_k),
          .renormalize = given.get<bool>("renormalize", usual.renormalize),
          .priority = detail::read_choice(given, "priority", Priority::position, Priority::probability),
          .reroute_rounds = given.get<Index>("reroute_rounds", usual.reroute_rounds),
          .fixed_shape = given.get<bool>("fixed_shape", usual.fixed_shape),
          .jitter = given.get<double>("jitter", usual.jitter),
          .balance_weight = given.get<double>("balance_weight", usual.balance_weight),
          .z_weight = given.get<double>("z_weight", usual.z_weight),
          .bfloat16_router = given.get<bool>("bfloat16_router", usual.bfloat16_router),
          .filling = given.has("filling") ? std::optional(detail::read_choice(
                                                given, "filling", Filling::causal, Filling::look_ahead))
                                          : std::nullopt,
          .gate_scale = given.get<double>("gate_scale", usual.gate_scale)};
}

}  // namespace switchyard
