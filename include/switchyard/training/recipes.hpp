// The settings that each stage of training starts from.
#pragma once

#include <cstdint>
#include <variant>

#include <switchyard/models/options.hpp>
#include <switchyard/training/optimizer.hpp>

namespace switchyard {

enum class Stage : std::uint8_t { pretraining, finetuning, distillation };

/// None depends on the length of the run, so a finished run can be extended. Adafactor's rates are the
/// paper's, and are relative to each weight's size. A student has new networks to train, as in pre-training.
inline Schedule usual_schedule(Stage stage, const std::variant<AdamW, Adafactor>& rule) {
  const bool is_adafactor = std::holds_alternative<Adafactor>(rule);
  if (stage == Stage::finetuning) return {.rate = is_adafactor ? 1e-3 : 1e-4};
  if (is_adafactor) return Schedule::paper();
  return {.rate = 2e-3, .warmup = 100, .decay = Schedule::Decay::inverse_sqrt, .hold = 1000};
}

/// Experts overfit a small task first, so they get more dropout than the rest.
inline ModelOptions with_finetuning_dropout(ModelOptions options) {
  options.block.dropout = 0.1;
  options.block.expert_dropout = 0.4;
  return options;
}

}  // namespace switchyard
