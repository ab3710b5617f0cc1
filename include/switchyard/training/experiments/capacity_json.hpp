// The figures that every comparison of capacities gives. "Capacity factor" means something different in every
// library, so they say what it means here.
#pragma once

#include <optional>

#include <nlohmann/json.hpp>

#include <switchyard/routing/statistics.hpp>

namespace switchyard {

inline nlohmann::ordered_json or_null(const std::optional<double>& value) {
  return value ? nlohmann::ordered_json(*value) : nullptr;
}

/// `capacity` is the largest C that came of the factor, which is null for a dropless model.
inline nlohmann::ordered_json capacity_figures(const Capacity& capacity, Group group,
                                               const RoutingStatistics& routing) {
  const bool has_factor = capacity.kind() == Capacity::Kind::factor;
  return {{"capacity_factor", or_null(has_factor ? std::optional(capacity.factor()) : std::nullopt)},
          {"group", name_of(group)},
          {"rounding", "up"},
          {"capacity", routing.capacity},
          {"dropped_share", routing.dropped_share()},
          {"slot_use", routing.slot_use()}};
}

}  // namespace switchyard
