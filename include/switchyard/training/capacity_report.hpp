// A capacity sweep's results as JSON, CSV and plots.
#pragma once

#include <filesystem>
#include <string>

#include <switchyard/io/files/report.hpp>
#include <switchyard/io/formats/csv.hpp>
#include <switchyard/training/experiments/capacity_json.hpp>
#include <switchyard/training/experiments/capacity_sweep.hpp>

namespace switchyard {

/// A row for each run. Drops and slot use are on the held-out text, over all Switch layers.
inline nlohmann::ordered_json to_json(const List<CapacityRun>& runs) {
  auto rows = nlohmann::ordered_json::array();
  for (const CapacityRun& run : runs) {
    rows.push_back({{"setting", run.capacity.label()}});
    rows.back().update(capacity_figures(run.capacity, run.group, run.heldout.routing.pooled()));
    rows.back().update({{"initial_loss", or_null(run.initial_loss)},
                        {"heldout_loss", run.heldout.cross_entropy.mean()},
                        {"tokens_per_second", run.times.tokens_per_second()},
                        {"fixed_shape_tokens_per_second", run.times.fixed_shape_tokens_per_second()}});
  }
  return rows;
}

/// Writes capacity.csv, expert_load.svg, loss.svg and drops.svg. The last two are by step where the runs
/// trained, which also gives curves.csv, and otherwise by factor. Earlier results are kept in a subfolder.
inline void write_capacity_report(const std::filesystem::path& folder, const List<CapacityRun>& runs) {
  require(!runs.empty(), "capacity", "there are no runs to report");
  const bool trained = runs[0].initial_loss.has_value();
  LinePlot loss =
      loss_plot(trained ? "Training loss at each capacity factor" : "Loss by capacity factor", {});
  LinePlot drops = drops_plot("Tokens that found no slot", {});
  HeatMap load{"First choices on the held-out text"};
  auto curves = nlohmann::ordered_json::array();
  for (const CapacityRun& run : runs) {
    const std::string label = run.capacity.label();
    const RoutingStatistics routing = run.heldout.routing.pooled();
    const auto at_factor = [&](double y) {
      // A dropless expert has room for all the tokens.
      return List<Point>{{routing.slots_per_token(), y}};
    };
    loss.series.push_back(
        {label, trained ? run.history.loss() : at_factor(run.heldout.cross_entropy.mean())});
    drops.series.push_back(
        {label, trained ? run.history.dropped_percent() : at_factor(100 * routing.dropped_share())});
    for (Index i = 0; trained && i < loss.series.back().points.size(); ++i) {
      const Point& point = loss.series.back().points[i];
      curves.push_back({{"setting", label},
                        {"step", std::llround(point.x)},
                        {"loss", point.y},
                        {"dropped_share", drops.series.back().points[i].y / 100}});
    }
    for (TokenCounts& row : expert_demand(run.heldout.routing))
      load.rows.push_back({label + ", " + row.name, std::move(row.tokens)});
  }
  if (!trained) loss.x_label = drops.x_label = "slots for each token";

  write_report(folder, {{"capacity.csv", to_csv(to_json(runs))},
                        {"curves.csv", to_csv(curves)},
                        {"loss.svg", to_svg(loss)},
                        {"drops.svg", to_svg(drops)},
                        {"expert_load.svg", to_svg(load)}});
}

}  // namespace switchyard
