// The plots in a run's folder.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>

#include <switchyard/io/files/mapped_file.hpp>
#include <switchyard/io/files/output_file.hpp>
#include <switchyard/training/runs/history.hpp>

namespace switchyard::detail {

inline constexpr const char* loss_plot_file = "loss.svg";
inline constexpr const char* drops_plot_file = "drops.svg";
inline constexpr const char* load_plot_prefix = "expert_load_";

inline bool is_name_of_run_plot(const std::string& name) {
  return name == loss_plot_file || name == drops_plot_file ||
         (name.starts_with(load_plot_prefix) && name.ends_with(".svg"));
}

/// By a label that only the plots of a run have.
inline bool is_run_plot(const std::filesystem::path& file) {
  const MappedFile drawing(file);
  const std::string_view text = drawing.text();
  return is_our_drawing(text) && (text.contains(">training</text>") || text.contains(">steps "));
}

/// loss.svg and, for a model with experts, drops.svg and an expert_load_*.svg for each layer.
inline void write_run_plots(const std::filesystem::path& folder, const History& history) {
  write_file(
      folder / loss_plot_file,
      to_svg(loss_plot("Loss", {{"training", history.loss()}, {"held out", history.heldout_loss(), true}})));
  const List<History::Stretch> stretches = history.in_stretches(12);
  if (stretches.empty() || stretches[0].demand.empty()) return;
  write_file(folder / drops_plot_file,
             to_svg(drops_plot("Tokens that found no slot", {{"training", history.dropped_percent()}})));
  for (Index layer = 0; layer < stretches[0].demand.size(); ++layer) {
    std::string name = stretches[0].demand[layer].name;
    HeatMap plot{"First choices in " + name};
    for (const History::Stretch& stretch : stretches) {
      plot.rows.push_back({concat("steps ", stretch.last_step - stretch.steps + 1, " to ", stretch.last_step),
                           stretch.demand[layer].tokens});
    }
    std::ranges::replace_if(name, [](char c) { return c == ' ' || c == '/'; }, '_');
    write_file(folder / (load_plot_prefix + name + ".svg"), to_svg(plot));
  }
}

}  // namespace switchyard::detail
