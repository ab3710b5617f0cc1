// The flags that choose an optimizer and its schedule.
#pragma once

#include <switchyard/training/jobs.hpp>

#include "flags.hpp"

namespace cli {

struct OptimizerFlags {
  using Decay = sy::Schedule::Decay;
  static constexpr sy::Rule usual_rule = sy::Rule::adafactor;

  std::optional<Decay> decay{};
  std::optional<sy::Rule> rule{};
  std::optional<double> learning_rate{};
  std::optional<double> new_weights_rate{};
  std::optional<Index> warmup{};
  std::optional<double> weight_decay{};
  std::optional<double> clip_norm{};

  void add_to(CLI::App& app) {
    const std::string group = "Optimization";
    const auto add = [&](const std::string& flag, auto& value, const std::string& help) {
      return app.add_option(flag, value, help)->group(group);
    };
    add_choice(app, "--optimizer", rule, {sy::Rule::adafactor, sy::Rule::adamw}, "The update rule")
        ->default_str(std::string(name_of(usual_rule)))
        ->group(group);
    add("--learning-rate", learning_rate,
        "The highest rate (default: one that suits the optimizer and the width)");
    add("--warmup", warmup,
        "Steps over which the rate rises (default: 100 for AdamW on a new model, else 0)");
    add_choice(app, "--schedule", decay, {Decay::none, Decay::inverse_sqrt, Decay::linear},
               decay ? "How the rate falls"
                     : "How the rate falls (default: inverse-sqrt on a new model, else constant)")
        ->default_str(std::string(decay ? name_of(*decay) : ""))
        ->group(group);
    add("--weight-decay", weight_decay, "Matrices shrink by this times the rate at each step")
        ->default_str("0");
    add("--clip-norm", clip_norm, "The largest gradient norm (0: no limit)")->default_str("1");
  }

  /// The flags change the usual optimizer, or the one that a `resumed` run began with.
  [[nodiscard]] sy::OptimizerOptions options(sy::Stage stage, Index d_model, Index steps,
                                             const std::optional<std::filesystem::path>& resumed) const {
    sy::OptimizerOptions chosen = sy::usual_optimizer(stage, rule.value_or(usual_rule), d_model);
    if (resumed) {
      chosen = sy::optimizer_of_run(*resumed);
      sy::require(rule.value_or(rule_of(chosen)) == rule_of(chosen), "--optimizer",
                  "cannot resume: the run began with ", name_of(rule_of(chosen)));
    } else if (learning_rate && stage == sy::Stage::pretraining && rule_of(chosen) == sy::Rule::adafactor) {
      chosen.schedule = sy::Schedule::paper(*learning_rate);
    } else if (learning_rate) {
      chosen.new_weights_rate = 0;
    }
    override_with(weight_decay, chosen.weight_decay);
    override_with(clip_norm, chosen.clip_norm);
    override_with(new_weights_rate, chosen.new_weights_rate);
    override_with(learning_rate, chosen.schedule.rate);
    override_with(warmup, chosen.schedule.warmup);
    override_with(decay, chosen.schedule.decay);
    if (chosen.schedule.decay == Decay::linear) {
      chosen.schedule.hold = 1;
      chosen.schedule.last = steps;
    }
    return chosen;
  }
};

}  // namespace cli
