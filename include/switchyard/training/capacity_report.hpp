// A comparison of capacities as JSON, CSV and plots.
#pragma once

#include <filesystem>
#include <string>

#include <switchyard/io/files/report.hpp>
#include <switchyard/io/formats/csv.hpp>
#include <switchyard/training/capacity/advice.hpp>
#include <switchyard/training/capacity/figures.hpp>
#include <switchyard/training/capacity/in_training.hpp>
#include <switchyard/training/capacity/plots.hpp>

namespace switchyard {
namespace detail {

inline nlohmann::ordered_json interval_of(const Estimate& estimate) {
  return estimate.margin ? nlohmann::ordered_json{estimate.low(), estimate.high()} : nullptr;
}

/// Drops and slot use are on the held-out text, over all Switch layers.
inline nlohmann::ordered_json row_of(const CapacityRun& run, const std::string& setting, bool is_timed) {
  const RoutingStatistics routing = run.heldout.routing.pooled();
  nlohmann::ordered_json row = {{"setting", setting}};
  row.update(capacity_figures(run.capacity, run.group, routing));
  row.update(
      {{"initial_loss", or_null(run.initial_loss)},
       {"heldout_loss", run.heldout.cross_entropy.mean()},
       {"tokens_per_second", or_null(is_timed ? std::optional(run.times.tokens_per_second()) : std::nullopt)},
       {"fixed_shape_tokens_per_second",
        or_null(is_timed ? run.times.fixed_shape_tokens_per_second() : std::nullopt)},
       {"loss_cost", run.cost.mean},
       {"loss_cost_interval", interval_of(run.cost)},
       {"slots_per_token", routing.slots_per_token()},
       {"look_ahead", run.looks_ahead}});
  return row;
}

/// A spreadsheet wants an interval as two columns.
inline std::string runs_as_csv(nlohmann::ordered_json rows) {
  for (nlohmann::ordered_json& row : rows) {
    for (const std::string key : {"loss_cost", "loss_change"}) {
      if (!row.contains(key)) continue;
      nlohmann::ordered_json interval = row[key + "_interval"];
      row.erase(key + "_interval");
      row.update({{key + "_low", interval[0]}, {key + "_high", interval[1]}});
    }
  }
  return to_csv(rows);
}

inline nlohmann::ordered_json training_curves(const List<CapacityRun>& runs) {
  auto curves = nlohmann::ordered_json::array();
  for (const CapacityRun& run : runs) {
    const List<Point> loss = run.history.loss();
    const List<Point> drops = run.history.dropped_percent();
    for (Index i = 0; i < loss.size(); ++i)
      curves.push_back({{"setting", run.capacity.label()},
                        {"step", std::llround(loss[i].x)},
                        {"loss", loss[i].y},
                        {"dropped_share", drops[i].y / 100}});
  }
  return curves;
}

}  // namespace detail

inline nlohmann::ordered_json to_json(const List<CapacityRun>& runs) {
  auto rows = nlohmann::ordered_json::array();
  for (const CapacityRun& run : runs) rows.push_back(detail::row_of(run, run.capacity.label(), true));
  return rows;
}

inline nlohmann::ordered_json to_json(const List<CapacityVariant>& variants) {
  auto rows = nlohmann::ordered_json::array();
  for (const CapacityVariant& variant : variants) {
    nlohmann::ordered_json& row = rows.emplace_back(detail::row_of(variant.run, variant.name, false));
    row.update({{"loss_change", variant.change.mean},
                {"loss_change_interval", detail::interval_of(variant.change)},
                {"layer_factors", nullptr}});
    for (const Capacity& capacity : variant.factors) row["layer_factors"].push_back(capacity.factor());
  }
  return rows;
}

/// A row for each Switch layer: its share of drops in each run and, where the study has its demand, the
/// smallest factor within `limit`.
inline nlohmann::ordered_json layers_json(const CapacityStudy& study, const DropLimit& limit = {}) {
  auto rows = nlohmann::ordered_json::array();
  const List<LayerRouting>& layers = study.runs.at(0).heldout.routing.layers;
  for (Index i = 0; i < layers.size(); ++i) {
    nlohmann::ordered_json& row = rows.emplace_back(nlohmann::ordered_json{{"name", layers[i].name()}});
    for (const CapacityRun& run : study.runs)
      row["dropped_share"].push_back(run.heldout.routing.layers[i].statistics.dropped_share());
    if (!study.layers.empty()) row.update(demand_figures(study.layers[i], limit));
  }
  return rows;
}

/// Writes capacity.csv, layers.csv, loss.svg, drops.svg and expert_load.svg, and variants.csv or curves.csv
/// where the study has them. Earlier results are kept in a subfolder.
inline void write_capacity_report(const std::filesystem::path& folder, const CapacityStudy& study,
                                  const DropLimit& limit = {}) {
  const List<CapacityRun>& runs = study.runs;
  require(!runs.empty(), "capacity", "there are no runs to report");
  List<Capacity> capacities;
  for (const CapacityRun& run : runs) capacities.push_back(run.capacity);
  const CapacityRun& freest = *std::ranges::min_element(
      runs, {}, [](const CapacityRun& run) { return run.heldout.routing.pooled().dropped(); });
  const CapacityRun& shown = runs.back().is_dropless() ? runs.back() : freest;
  HeatMap load{"All choices on the held-out text, at capacity " + shown.capacity.label()};
  List<std::string> layers;
  for (const LayerRouting& layer : shown.heldout.routing.layers)
    load.rows.push_back({layers.emplace_back(layer.name()), layer.statistics.requests});
  const LinePlot drops = detail::drops_by_layer_plot(capacities, layers, [&](Index run, Index layer) {
    return runs[run].heldout.routing.layers[layer].statistics.dropped_share();
  });

  nlohmann::ordered_json variants = to_json(study.fillings);
  for (const nlohmann::ordered_json& row : to_json(study.uneven)) variants.push_back(row);
  write_report(folder, {{"capacity.csv", detail::runs_as_csv(to_json(runs))},
                        {"layers.csv", layers_as_csv(layers_json(study, limit), capacities)},
                        {"variants.csv", detail::runs_as_csv(variants)},
                        {"curves.csv", to_csv(detail::training_curves(runs))},
                        {"loss.svg", to_svg(detail::added_loss_plot(study))},
                        {"drops.svg", to_svg(drops)},
                        {"expert_load.svg", to_svg(load)}});
}

inline void write_capacity_report(const std::filesystem::path& folder, const List<CapacityRun>& runs) {
  write_capacity_report(folder, CapacityStudy{runs});
}

}  // namespace switchyard
