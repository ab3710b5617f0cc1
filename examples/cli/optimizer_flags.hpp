// The flags that choose an optimizer and its schedule.
#pragma once

#include <switchyard/training/jobs.hpp>

#include "flags.hpp"

namespace cli {

struct OptimizerFlags {
  using Decay = sy::Schedule::Decay;

  std::optional<Decay> decay{};
  sy::Rule rule = sy::Rule::adafactor;
  std::optional<double> learning_rate{};
  std::optional<Index> warmup{};
  double weight_decay = 0;
  double clip_norm = 1;

  void add_to(CLI::App& app) {
    const std::string group = "Optimization";
    const auto add = [&](const std::string& flag, auto& value, const std::string& help) {
      app.add_option(flag, value, help)->group(group);
    };
    add_choice(app, "--optimizer", rule, {sy::Rule::adafactor, sy::Rule::adamw}, "The update rule")
        ->default_str(std::string(name_of(rule)))
        ->group(group);
    add("--learning-rate", learning_rate, "The highest rate (default: one that suits the optimizer)");
    add("--warmup", warmup,
        "Steps over which the rate rises (default: 100 for AdamW on a new model, else 0)");
    add_choice(app, "--schedule", decay, {Decay::none, Decay::inverse_sqrt, Decay::linear},
               decay ? "How the rate falls"
                     : "How the rate falls (default: inverse-sqrt on a new model, else constant)")
        ->default_str(std::string(decay ? name_of(*decay) : ""))
        ->group(group);
    add("--weight-decay", weight_decay, "Matrices shrink by this times the rate at each step");
    add("--clip-norm", clip_norm, "The largest gradient norm (0: no limit)");
  }

  [[nodiscard]] sy::OptimizerOptions options(sy::Stage stage, Index d_model, Index steps,
                                             const std::optional<std::filesystem::path>& resumed) const {
    sy::OptimizerOptions chosen = sy::usual_optimizer_for_run(stage, rule, d_model, resumed);
    chosen.weight_decay = weight_decay;
    chosen.clip_norm = clip_norm;
    override_with(learning_rate, chosen.schedule.rate);
    override_with(warmup, chosen.schedule.warmup);
    override_with(decay, chosen.schedule.decay);
    if (decay == Decay::linear) {
      chosen.schedule.hold = 1;
      chosen.schedule.last = steps;
    }
    return chosen;
  }
};

}  // namespace cli
