// A whole run of the small model.
#pragma once

#include <switchyard/training/run.hpp>

#include "support/small_training.hpp"

namespace switchyard::test::runs {

namespace fs = std::filesystem;

template <class Scalar = float>
RunResult run(RunOptions options, const TrainerOptions& training = {optimizer_named("adafactor")},
              Index examples = 200) {
  Context context;
  Trainer<Scalar> trainer(small_model(), training, context);
  if (!options.tokenizer) options.tokenizer = Tokenizer::bytes();
  return train(trainer, hold_out(reversals(examples)), options);
}

inline std::string contents(const fs::path& file) { return std::string(MappedFile(file).text()); }

}  // namespace switchyard::test::runs
