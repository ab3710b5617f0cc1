// A sweep's results as JSON, CSV and plots.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>

#include <switchyard/io/files/report.hpp>
#include <switchyard/io/formats/csv.hpp>
#include <switchyard/training/capacity/figures.hpp>
#include <switchyard/training/experiments/sweep_summary.hpp>

namespace switchyard {
namespace detail {

inline RoutingStatistics pooled_routing(const SettingResult& result) {
  RoutingStatistics all;
  for (const SeedResult& run : result.runs) all += run.heldout.routing.pooled();
  return all;
}

inline nlohmann::ordered_json setting_row(const SettingResult& result, const SettingResult& baseline) {
  const Setting& setting = result.setting;
  const Spread loss = over_seeds(result, [](const Evaluation& end) { return end.cross_entropy.mean(); });
  nlohmann::ordered_json routing = {{"top_k", setting.top_k},
                                    {"renormalize", result.routing.renormalize},
                                    {"reroute_rounds", result.routing.reroute_rounds},
                                    {"balance_weight", result.routing.balance_weight},
                                    {"selection_bias", result.routing.selection_bias}};
  routing.update(capacity_figures(setting.capacity, result.routing.group, pooled_routing(result)));
  routing["dropped_share_deviation"] = or_null(over_seeds(result, [](const Evaluation& end) {
                                                 return end.routing.pooled().dropped_share();
                                               }).deviation);
  routing["busiest_expert"] = or_null(over_seeds(result, [](const Evaluation& end) {
                                        return busiest_expert(expert_demand(end.routing));
                                      }).mean);
  if (!setting.experts || result.runs.empty()) {
    for (auto& value : routing) value = nullptr;
  }

  const std::optional<double> by_step = speed_up_in_steps(result, baseline);
  std::optional<double> by_time;
  if (by_step) by_time = *by_step * baseline.times.seconds() / result.times.seconds();
  const auto if_timed = [&](auto rate) {
    return or_null(loss.mean ? std::optional<double>((result.times.*rate)()) : std::nullopt);
  };
  nlohmann::ordered_json row = {{"setting", result.label},
                                {"experts", setting.experts.value_or(0)},
                                {"precision", name_of(setting.precision)},
                                {"initial_scale", setting.initial_scale},
                                {"parameters", result.parameters}};
  row.update(routing);
  row.update({{"seeds", result.runs.size()},
              {"diverged", result.divergences.size()},
              {"heldout_loss", or_null(loss.mean)},
              {"heldout_loss_deviation", or_null(loss.deviation)},
              {"tokens_per_second", if_timed(&StepTimes::tokens_per_second)},
              {"fixed_shape_tokens_per_second", if_timed(&StepTimes::fixed_shape_tokens_per_second)},
              {"speed_up_in_steps", or_null(by_step)},
              {"speed_up_in_time", or_null(by_time)}});
  return row;
}

inline nlohmann::ordered_json curve_rows(const List<SettingResult>& results) {
  auto rows = nlohmann::ordered_json::array();
  for (const SettingResult& result : results) {
    for (const SeedResult& run : result.runs) {
      for (const Point& point : run.history.heldout_loss()) {
        rows.push_back({{"setting", result.label},
                        {"seed", run.seed},
                        {"step", std::llround(point.x)},
                        {"seconds", point.x * result.times.seconds()},
                        {"heldout_loss", point.y}});
      }
    }
  }
  return rows;
}

}  // namespace detail

/// A row for each setting, with means over its seeds. Speed-ups are against the first. What does not apply,
/// such as the routing of a dense model, is null.
inline nlohmann::ordered_json to_json(const List<SettingResult>& results) {
  auto rows = nlohmann::ordered_json::array();
  for (const SettingResult& result : results) rows.push_back(detail::setting_row(result, results[0]));
  return rows;
}

/// Writes sweep.csv, curves.csv and five plots. An earlier report is kept in a subfolder.
inline void write_sweep_report(const std::filesystem::path& folder, const List<SettingResult>& results) {
  LinePlot by_step = loss_plot("Held-out loss by step", {});
  LinePlot by_time = loss_plot("Held-out loss by time", {});
  by_time.x_label = "seconds of training";
  LinePlot drops = drops_plot("Tokens that found no slot, in training", {});
  LinePlot cost = drops_plot("Drops against the cost of a fixed shape", {});
  cost.x_label = "expert slots computed for each token";
  LinePlot load{"Expert load over training", "step", "busiest expert, over an even share", {}, true};

  for (const SettingResult& result : results) {
    List<Point> curve = heldout_curve(result);
    // The first fall is so steep that it would flatten all that follows.
    if (curve.size() > 2) curve.erase(curve.begin(), curve.begin() + 1 + curve.size() / 10);
    by_step.series.push_back({result.label, curve});
    for (Point& point : curve) point.x *= result.times.seconds();
    by_time.series.push_back({result.label, curve});
    if (!result.setting.experts || result.runs.empty()) continue;

    const RoutingStatistics routing = detail::pooled_routing(result);
    cost.series.push_back({result.label, {{routing.slots_per_token(), 100 * routing.dropped_share()}}});
    drops.series.push_back(
        {result.label, mean_curve(result, [](const History& h) { return h.dropped_percent(); })});
    load.series.push_back({result.label, mean_curve(result, [](const History& h) { return h.busiest(); })});
  }
  write_report(folder, {{"sweep.csv", to_csv(to_json(results))},
                        {"curves.csv", to_csv(detail::curve_rows(results))},
                        {"loss_by_step.svg", to_svg(by_step)},
                        {"loss_by_time.svg", to_svg(by_time)},
                        {"drops.svg", to_svg(drops)},
                        {"drops_by_cost.svg", to_svg(cost)},
                        {"expert_load.svg", to_svg(load)}});
}

}  // namespace switchyard
