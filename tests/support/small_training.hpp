// A small model and a task that it can learn: reversing a sequence.
#pragma once

#include <switchyard/training/trainer.hpp>

namespace switchyard::test {

inline ModelOptions small_model() {
  return {12,
          {.d_model = 16,
           .d_ff = 22,
           .heads = 4,
           .d_kv = 4,
           .experts = 5,
           .routing = {.capacity = factor(1)},
           .dropout = 0.1,
           .expert_dropout = 0.2},
          {2},
          {2}};
}

/// Sequences of 2 to 6 tokens.
inline Dataset reversals(Index size) {
  const auto add = [](Index example, RandomStream /*noise*/, Batch& batch) {
    const RandomStream random = RandomStream(99).at(example);
    List<Token> input(2 + random.below(5, -1));
    for (Index i = 0; i < input.size(); ++i) input[i] = 2 + random.below(10, i);
    List<Token> target(std::vector(input.rbegin(), input.rend()));
    target.push_back(end_token);
    batch.add(input, target);
  };
  return {size, add, 1};
}

inline OptimizerOptions optimizer_named(const std::string& name) {
  if (name == "adamw") return {AdamW{}, {.rate = 3e-3}, 0.01};
  return {Adafactor{}, Schedule::paper()};
}

}  // namespace switchyard::test
