// A run's metrics: one JSON object a line.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include <sys/stat.h>

#include <switchyard/io/formats/json.hpp>
#include <switchyard/training/runs/history.hpp>
#include <switchyard/training/runs/run_folder.hpp>
#include <switchyard/training/trainer.hpp>

namespace switchyard {

class MetricsLog {
 public:
  /// Goes on with the folder's log from the checkpoint whose training.json is `state`, or starts a new one.
  /// A log that was moved away starts again too. `history` gets the lines that are kept.
  MetricsLog(const std::filesystem::path& folder, const std::optional<JsonObject>& state, History& history)
      : path_(folder / RunFolder::metrics_file), file_(path_, O_WRONLY | O_CREAT) {
    const Index last_kept = state ? state->get<Index>("step") : -1;
    detail::for_each_metrics_line(path_, [&](std::string_view text, const nlohmann::json& line) {
      if (line["step"] > last_kept) return;
      written_.add(text);
      replay(line, history);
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

 private:
  /// Otherwise the lines would go to a file without a name, or into the middle of someone else's.
  void require_not_replaced() const {
    struct stat open{};
    struct stat named{};
    if (::fstat(file_.number(), &open) != 0 || ::stat(path_.c_str(), &named) != 0) return;
    if (open.st_ino != named.st_ino || open.st_size != written_.bytes()) detail::refuse_metrics(path_);
  }

  void append(const nlohmann::json& line) {
    require_not_replaced();
    const std::string text = line.dump() + '\n';
    detail::write_at(file_, written_.bytes(), std::as_bytes(std::span(text)), path_);
    written_.add(text);
  }

  static void replay(const nlohmann::json& line, History& history) {
    if (line.contains("heldout_loss")) return history.add_heldout(line.at("step"), line.at("heldout_loss"));
    List<TokenCounts> demand;
    for (const nlohmann::json& layer : line.at("layers")) {
      demand.push_back({layer.at("name"), layer.at("demand").get<std::vector<Index>>()});
    }
    history.add_step(line.at("step"), line.at("loss"), line.at("dropped_share"), std::move(demand));
  }

  std::filesystem::path path_;
  detail::Descriptor file_;
  detail::Checksum written_;
};

}  // namespace switchyard
