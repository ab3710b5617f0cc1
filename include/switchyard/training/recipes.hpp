// The settings that each stage of training starts from.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string_view>

#include <switchyard/models/options.hpp>
#include <switchyard/training/optimizer.hpp>

namespace switchyard {

enum class Stage : std::uint8_t { pretraining, finetuning, distillation };

enum class Rule : std::uint8_t { adafactor, adamw };

constexpr std::string_view name_of(Rule rule) { return rule == Rule::adafactor ? "adafactor" : "adamw"; }

inline Rule rule_of(const OptimizerOptions& options) {
  return std::holds_alternative<AdamW>(options.rule) ? Rule::adamw : Rule::adafactor;
}

namespace detail {

/// The rate falls with the width, since too large an update moves all tokens to the same expert.
inline OptimizerOptions pretraining_adamw(double rate_times_width, Index d_model, bool scales_queries) {
  const double rate = rate_times_width / static_cast<double>(std::max<Index>(d_model, 32));
  return {AdamW{.table_rate = 0.04 / rate, .scales_queries = scales_queries},
          {.rate = rate, .warmup = 100, .decay = Schedule::Decay::inverse_sqrt, .hold = 1000}};
}

/// Narrow models learn far faster at more than the paper's 0.01. A step is relative to the weights, whose
/// size goes as 1 / sqrt(d_model), so this rate makes it go as 1 / d_model, like AdamW's.
inline OptimizerOptions pretraining_adafactor(Index d_model) {
  const double rate = 0.32 / std::sqrt(as_double(std::clamp<Index>(d_model, 64, 1024)));
  return {Adafactor{}, Schedule::paper(rate)};
}

}  // namespace detail

/// For pre-training with one rate for all matrices, which T5's queries keep low.
inline OptimizerOptions plain_adamw(Index d_model) { return detail::pretraining_adamw(0.1, d_model, false); }

/// No schedule here depends on the length of the run, so a finished run can be extended. A student pre-trains
/// its new networks and fine-tunes the rest, since the rate of pre-training wrecks what it has from a
/// published teacher.
inline OptimizerOptions usual_optimizer(Stage stage, Rule rule, Index d_model) {
  const bool is_adamw = rule == Rule::adamw;
  const OptimizerOptions pretraining =
      is_adamw ? detail::pretraining_adamw(0.25, d_model, true) : detail::pretraining_adafactor(d_model);
  if (stage == Stage::pretraining) return pretraining;
  OptimizerOptions tuning{AdamW{}, {.rate = 1e-4}};
  if (!is_adamw) tuning = {Adafactor{}, {.rate = 1e-3}};
  if (stage == Stage::distillation) tuning.new_weights_rate = pretraining.schedule.rate;
  return tuning;
}

/// For a run of known length: the rate holds for half of it, and then falls to zero.
inline Schedule ending_at(Index steps, double rate) {
  return {.rate = rate,
          .warmup = steps / 20,
          .decay = Schedule::Decay::linear,
          .hold = steps / 2 + 1,
          .last = steps};
}

/// Experts overfit a small task first, so they get more dropout than the rest. Upcycled ones were trained
/// with the rest's, and more slows them until they do overfit. Today's decoder-only models have never met
/// dropout, and keep what they have.
inline ModelOptions with_finetuning_dropout(ModelOptions options) {
  if (options.decoder_only) return options;
  options.block.dropout = 0.1;
  options.block.expert_dropout = options.upcycled ? std::nullopt : std::optional(0.4);
  return options;
}

}  // namespace switchyard
