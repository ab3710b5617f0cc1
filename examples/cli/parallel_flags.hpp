// The flags that spread a model over the ranks that mpirun has started.
#pragma once

#include <optional>

#include <switchyard/models/options.hpp>

#include "command.hpp"
#include "ranks.hpp"

namespace cli {

inline void note_if_dense(Index expert_parallel, const sy::ModelOptions& model) {
  if (expert_parallel > 1 && !model.has_switch_layers())
    note("The model is dense, so the ranks of --expert-parallel only share out the batch");
}

struct ParallelFlags {
  Index expert = 1;
  Index model = 1;
  std::optional<Ranks> ranks{};

  void add_to(CLI::App& app) {
    app.add_option("--expert-parallel", expert, "Ranks that own different experts")->group("Under mpirun");
    app.add_option("--model-parallel", model,
                   "Ranks that split the heads and d_ff. The rest is data parallelism")
        ->group("Under mpirun");
  }

  /// Comes first, since only one rank speaks from here on.
  sy::ContextOptions start() {
    ranks.emplace(expert, model);
    is_first_rank = ranks->is_first();
    return ranks->context_options();
  }
};

}  // namespace cli
