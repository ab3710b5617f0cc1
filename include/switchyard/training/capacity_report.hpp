// A capacity sweep's results as JSON, CSV and plots.
#pragma once

#include <filesystem>
#include <string>

#include <switchyard/io/json.hpp>
#include <switchyard/training/capacity_sweep.hpp>

namespace switchyard {

/// Drops and slot use are on the held-out text, over all Switch layers. `capacity` is the largest C among
/// them. A value that does not apply, such as the factor of a dropless run, is null.
inline nlohmann::ordered_json to_json(const CapacityRun& run) {
  using Json = nlohmann::ordered_json;
  const RoutingStatistics routing = run.heldout.routing.pooled();
  return {{"capacity_factor",
           run.capacity.kind() == Capacity::Kind::factor ? Json(run.capacity.factor()) : Json()},
          {"capacity", routing.capacity},
          {"dropped_share", routing.dropped_share()},
          {"slot_use", routing.slot_use()},
          {"initial_loss", run.initial_loss ? Json(*run.initial_loss) : Json()},
          {"heldout_loss", run.heldout.cross_entropy.mean()},
          {"tokens_per_second", run.tokens_per_second},
          {"fixed_shape_tokens_per_second", run.fixed_shape_tokens_per_second}};
}

namespace detail {

inline std::string capacity_csv(const List<CapacityRun>& runs) {
  std::string header = "setting";
  std::string rows;
  for (const CapacityRun& run : runs) {
    rows += run.capacity.label();
    const nlohmann::ordered_json fields = to_json(run);
    for (const auto& field : fields.items()) {
      if (&run == &runs[0]) header += ',' + field.key();
      rows += ',' + (field.value().is_null() ? "" : field.value().dump());
    }
    rows += '\n';
  }
  return header + '\n' + rows;
}

/// Moves the files of an earlier sweep into earlier-1/, earlier-2/, …
inline void set_aside(const std::filesystem::path& folder, std::initializer_list<const char*> names) {
  Index number = 1;
  while (is_present(folder / concat("earlier-", number))) ++number;
  for (const char* name : names) {
    if (!is_present(folder / name)) continue;
    make_folder(folder / concat("earlier-", number));
    std::filesystem::rename(folder / name, folder / concat("earlier-", number) / name);
  }
}

}  // namespace detail

/// Writes capacity.csv, expert_load.svg, loss.svg and drops.svg. The last two are by step where the runs
/// trained, which also gives curves.csv, and otherwise by factor. Earlier results are kept in a subfolder.
inline void write_capacity_report(const std::filesystem::path& folder, const List<CapacityRun>& runs) {
  require(!runs.empty(), "capacity", "there are no runs to report");
  const bool trained = runs[0].initial_loss.has_value();
  LinePlot loss =
      loss_plot(trained ? "Training loss at each capacity factor" : "Loss by capacity factor", {});
  LinePlot drops = drops_plot("Tokens that found no slot", {});
  LoadPlot load{"First choices on the held-out text"};
  std::string curves = "setting,step,loss,dropped_share\n";
  for (const CapacityRun& run : runs) {
    const std::string label = run.capacity.label();
    const RoutingStatistics routing = run.heldout.routing.pooled();
    const auto at_factor = [&](double y) {
      // A dropless expert has room for all the tokens, which is a factor of experts / top_k.
      return List<Point>{{routing.slots / static_cast<double>(std::max<Index>(routing.choices, 1)), y}};
    };
    loss.series.push_back(
        {label, trained ? run.history.loss() : at_factor(run.heldout.cross_entropy.mean())});
    drops.series.push_back(
        {label, trained ? run.history.dropped_percent() : at_factor(100 * routing.dropped_share())});
    for (Index i = 0; trained && i < loss.series.back().points.size(); ++i) {
      const Point& point = loss.series.back().points[i];
      curves += concat(label, ',', std::llround(point.x), ',', point.y, ',',
                       drops.series.back().points[i].y / 100, '\n');
    }
    for (LoadRow& row : expert_demand(run.heldout.routing))
      load.rows.push_back({label + ", " + row.name, std::move(row.tokens)});
  }
  if (!trained) loss.x_label = drops.x_label = "slots for each token";

  make_folder(folder);
  detail::set_aside(folder, {"capacity.csv", "curves.csv", "loss.svg", "drops.svg", "expert_load.svg"});
  write_file(folder / "capacity.csv", detail::capacity_csv(runs));
  if (trained) write_file(folder / "curves.csv", curves);
  write_file(folder / "loss.svg", to_svg(loss));
  write_file(folder / "drops.svg", to_svg(drops));
  write_file(folder / "expert_load.svg", to_svg(load));
}

}  // namespace switchyard
