// The figures that every comparison of capacities gives. "Capacity factor" means something different in every
// library, so they say what it means here.
#pragma once

#include <optional>

#include <nlohmann/json.hpp>

#include <switchyard/io/formats/csv.hpp>
#include <switchyard/routing/demand.hpp>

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
          {"rounding", capacity.rounding()},
          {"capacity", routing.capacity},
          {"dropped_share", routing.dropped_share()},
          {"slot_use", routing.slot_use()}};
}

/// Asks for the smallest factor that drops at most a share of the choices.
struct DropLimit {
  double share = 0.01;
  Library like = Library::megatron;  ///< Counts that factor's slots.
};

inline nlohmann::ordered_json demand_figures(const StatisticsAt& layer, const DropLimit& limit) {
  return {{"smallest_factor", smallest_factor({&layer, 1}, limit.share, limit.like).factor()},
          {"busiest", layer(dropless()).busiest()}};
}

/// Each row's list `dropped_share` becomes a column for each capacity.
inline std::string layers_as_csv(nlohmann::ordered_json rows, const List<Capacity>& capacities) {
  for (nlohmann::ordered_json& row : rows) {
    const nlohmann::ordered_json shares = row["dropped_share"];
    row.erase("dropped_share");
    auto share = shares.begin();
    for (const Capacity& capacity : capacities) row["dropped_at_" + capacity.label()] = *share++;
  }
  return to_csv(rows);
}

}  // namespace switchyard
