// A run's metrics: one JSON object a line, and plots of them.
#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>

#include <switchyard/io/formats/json.hpp>
#include <switchyard/training/runs/history.hpp>
#include <switchyard/training/runs/run_folder.hpp>
#include <switchyard/training/trainer.hpp>

namespace switchyard {

class MetricsLog {
 public:
  /// Goes on with the folder's log from the checkpoint whose training.json is `state`, or starts a new one.
  /// A log that was moved away starts again too.
  MetricsLog(const std::filesystem::path& folder, const std::optional<JsonObject>& state)
      : folder_(folder), path_(folder / RunFolder::metrics_file), file_(path_, O_WRONLY | O_CREAT) {
    const Index last_kept = state ? state->get<Index>("step") : -1;
    detail::for_each_metrics_line(path_, [&](std::string_view text, const nlohmann::json& line) {
      if (line["step"] > last_kept) return;
      written_.add(text);
      remember(line);
    });
    if (written_.bytes() > 0 &&
        (written_.bytes() != state->get<Index>("metrics_bytes") ||
         written_.str() != state->get<std::string>("metrics_checksum", written_.str()))) {
      detail::refuse_metrics(path_);
    }
    detail::require_done(::ftruncate(file_.number(), written_.bytes()) == 0, path_, "write");
  }

  void add(const StepReport& report) {
    nlohmann::json line = {{"step", report.step},
                           {"loss", report.loss},
                           {"balance_loss", report.balance_loss},
                           {"gradient_norm", report.gradient_norm},
                           {"learning_rate", report.learning_rate},
                           {"tokens", report.tokens},
                           {"seconds", report.seconds},
                           {"dropped_share", report.routing.pooled().dropped_share()},
                           {"layers", nlohmann::json::array()}};
    for (const TokenCounts& layer : expert_demand(report.routing))
      line["layers"].push_back({{"name", layer.name}, {"demand", layer.tokens}});
    append(line);
  }

  void add(Index step, const Evaluation& heldout) {
    append({{"step", step},
            {"heldout_loss", heldout.cross_entropy.mean()},
            {"heldout_dropped_share", heldout.routing.pooled().dropped_share()}});
  }

  /// Returns what training.json records of the log, once all of it is on the disk.
  nlohmann::json sync() {
    detail::require_done(::fsync(file_.number()) == 0, path_, "write");
    return {{"metrics_bytes", written_.bytes()}, {"metrics_checksum", written_.str()}};
  }

  [[nodiscard]] const History& history() const { return history_; }

  /// loss.svg and, for a model with experts, drops.svg and an expert_load_*.svg for each layer.
  void write_plots() const {
    write_file(folder_ / RunFolder::loss_plot_file,
               to_svg(loss_plot(
                   "Loss", {{"training", history_.loss()}, {"held out", history_.heldout_loss(), true}})));
    const List<History::Stretch> stretches = history_.in_stretches(12);
    if (stretches.empty() || stretches[0].demand.empty()) return;
    write_file(folder_ / RunFolder::drops_plot_file,
               to_svg(drops_plot("Tokens that found no slot", {{"training", history_.dropped_percent()}})));
    for (Index layer = 0; layer < stretches[0].demand.size(); ++layer) {
      std::string name = stretches[0].demand[layer].name;
      HeatMap plot{"First choices in " + name};
      for (const History::Stretch& stretch : stretches) {
        plot.rows.push_back(
            {concat("steps ", stretch.last_step - stretch.steps + 1, " to ", stretch.last_step),
             stretch.demand[layer].tokens});
      }
      std::replace_if(
          name.begin(), name.end(), [](char c) { return c == ' ' || c == '/'; }, '_');
      write_file(folder_ / (RunFolder::load_plot_prefix + name + ".svg"), to_svg(plot));
    }
  }

 private:
  void append(const nlohmann::json& line) {
    const std::string text = line.dump() + '\n';
    detail::write_at(file_, written_.bytes(), std::as_bytes(std::span(text)), path_);
    written_.add(text);
    remember(line);
  }

  void remember(const nlohmann::json& line) {
    if (line.contains("heldout_loss")) return history_.add_heldout(line.at("step"), line.at("heldout_loss"));
    List<TokenCounts> demand;
    for (const nlohmann::json& layer : line.at("layers")) {
      demand.push_back({layer.at("name"), layer.at("demand").get<std::vector<Index>>()});
    }
    history_.add_step(line.at("step"), line.at("loss"), line.at("dropped_share"), std::move(demand));
  }

  std::filesystem::path folder_;
  std::filesystem::path path_;
  detail::Descriptor file_;
  detail::Checksum written_;
  History history_;
};

}  // namespace switchyard
