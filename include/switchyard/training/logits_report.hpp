// What each capacity would do to recorded router logits, as JSON, CSV and plots.
#pragma once

#include <switchyard/io/files/report.hpp>
#include <switchyard/io/formats/csv.hpp>
#include <switchyard/io/router_logits.hpp>
#include <switchyard/training/capacity/figures.hpp>
#include <switchyard/training/capacity/plots.hpp>

namespace switchyard {

struct LogitsQuestion {
  List<Capacity> capacities{factor(1), factor(1.25), factor(2), dropless()};
  Group group = Group::batch;  ///< The one that the layers were read with.
  DropLimit limit{};
  std::optional<Index> expert_ranks{};
};

/// `runs` and `smallest_factor` count the choices of all layers together, each with its own slots. `layers`
/// has a row for each.
inline nlohmann::ordered_json logits_report(const List<RecordedLayer>& layers,
                                            const LogitsQuestion& question) {
  require(!layers.empty(), "logits", "there is no layer");
  List<StatisticsAt> all;
  auto rows = nlohmann::ordered_json::array();
  for (const RecordedLayer& layer : layers) {
    all.push_back(layer.at);
    nlohmann::ordered_json& row = rows.emplace_back(nlohmann::ordered_json{
        {"name", layer.name}, {"calls", layer.calls}, {"tokens", layer.tokens}, {"experts", layer.experts}});
    for (const Capacity& capacity : question.capacities)
      row["dropped_share"].push_back(layer.at(capacity).dropped_share());
    row.update(demand_figures(layer.at, question.limit));
    if (question.expert_ranks) row["busiest_rank"] = layer.busiest_rank(*question.expert_ranks);
  }
  const auto figures_at = [&](const Capacity& capacity) {
    return capacity_figures(capacity, question.group, pooled_at(capacity, all));
  };
  const auto highest = [&](const char* key) {
    return *std::ranges::max_element(rows, [&](const auto& a, const auto& b) { return a[key] < b[key]; });
  };
  const Capacity smallest = smallest_factor(all, question.limit.share, question.limit.like);
  nlohmann::ordered_json report = {{"calls", highest("calls")["calls"]},
                                   {"tokens", highest("tokens")["tokens"]}};
  for (const Capacity& capacity : question.capacities) report["runs"].push_back(figures_at(capacity));
  report.update({{"max_dropped", question.limit.share},
                 {"smallest_factor", smallest.factor()},
                 {"at_smallest_factor", figures_at(smallest)},
                 {"worst_layer", highest("smallest_factor")["name"]},
                 {"layers", rows}});
  if (question.expert_ranks) report["busiest_rank"] = highest("busiest_rank")["busiest_rank"];
  return report;
}

/// Writes capacity.csv, layers.csv, drops.svg and expert_load.svg. Earlier results, a study's too, are kept
/// in a subfolder.
inline void write_logits_report(const std::filesystem::path& folder, const List<RecordedLayer>& layers,
                                const LogitsQuestion& question) {
  const nlohmann::ordered_json report = logits_report(layers, question);
  HeatMap load{"All choices in each layer"};
  List<std::string> names;
  for (const RecordedLayer& layer : layers)
    load.rows.push_back({names.emplace_back(layer.name), layer.at(dropless()).requests});
  const LinePlot drops =
      detail::drops_by_layer_plot(question.capacities, names, [&](Index capacity, Index layer) {
        return layers[layer].at(question.capacities[capacity]).dropped_share();
      });
  write_report(folder, {{"capacity.csv", to_csv(report["runs"])},
                        {"layers.csv", layers_as_csv(report["layers"], question.capacities)},
                        {"drops.svg", to_svg(drops)},
                        {"expert_load.svg", to_svg(load)},
                        {"loss.svg", ""},
                        {"variants.csv", ""},
                        {"curves.csv", ""}});
}

}  // namespace switchyard
