// The plots of a comparison of capacities.
#pragma once

#include <switchyard/training/capacity/on_trained_model.hpp>

namespace switchyard::detail {

/// Dropless routing is the line at 0.
inline LinePlot added_loss_plot(const CapacityStudy& study) {
  LinePlot plot{"Loss added to that of dropless routing, with 95% intervals",
                "slots for each token",
                "added loss (nats a token)",
                {},
                true};
  const auto add = [&](const std::string& way, const CapacityRun& run) {
    if (run.is_dropless()) return;
    const std::string name = way + (run.looks_ahead ? " (looks ahead)" : "");
    auto series = std::ranges::find(plot.series, name, &Series::name);
    if (series == plot.series.end()) series = plot.series.insert(series, {name, {}, true});
    const Point point{run.heldout.routing.pooled().slots_per_token(), run.cost.mean,
                      run.cost.margin.value_or(0)};
    series->points.insert(std::ranges::upper_bound(series->points, point.x, {}, &Point::x), point);
  };
  for (const CapacityRun& run : study.runs) add("one factor for all layers", run);
  for (const CapacityVariant& variant : study.fillings) add(variant.name, variant.run);
  for (const CapacityVariant& variant : study.uneven) add("a factor for each layer", variant.run);
  return plot;
}

inline LinePlot drops_by_layer_plot(const List<Capacity>& capacities, List<std::string> layers,
                                    FunctionRef<double(Index capacity, Index layer)> share) {
  LinePlot plot{"Choices that found no slot", "layer", "dropped (%)", {}, true, std::move(layers)};
  for (const Capacity& capacity : capacities) {
    Series series{capacity.label(), {}, true};
    for (Index layer = 0; layer < plot.x_names.size(); ++layer)
      series.points.push_back({as_double(layer), 100 * share(plot.series.size(), layer)});
    plot.series.push_back(std::move(series));
  }
  return plot;
}

}  // namespace switchyard::detail
