// How processes are arranged: a grid of data × expert × model.
#pragma once

#include <switchyard/core/distributed/partition.hpp>

namespace switchyard {

/// Rank r is at ((data place) · expert + (expert place)) · model + (model place). The model group talks
/// the most, so its ranks are neighbours, and likely to share a machine.
struct ParallelLayout {
  Index data = 1;    ///< Copies of the model, which take different sequences.
  Index expert = 1;  ///< Owners of different experts. They take different sequences too.
  Index model = 1;   ///< Holders of different heads and parts of d_ff, for the same sequences.

  /// Whatever `expert` and `model` leave of the ranks is data parallelism.
  static ParallelLayout of(Index ranks, Index expert, Index model) {
    require_positive(ranks, "parallel layout", "the number of ranks");
    require_positive(expert, "parallel layout", "expert parallelism");
    require_positive(model, "parallel layout", "model parallelism");
    require(ranks % checked_product(expert, model) == 0, "parallel layout", "expert parallelism ", expert,
            " times model parallelism ", model, " must divide the number of ranks, ", ranks);
    return {ranks / (expert * model), expert, model};
  }

  static ParallelLayout of(Context& context) {
    return {context.group(&Team::replicas).size(), context.group(&Team::experts).size(),
            context.group(&Team::model).size()};
  }

  [[nodiscard]] Index ranks() const { return data * expert * model; }
  [[nodiscard]] Index data_place(Index rank) const { return rank / (expert * model); }
  [[nodiscard]] Index expert_place(Index rank) const { return rank / model % expert; }
  [[nodiscard]] Index model_place(Index rank) const { return rank % model; }
  [[nodiscard]] Partition partition(Index rank) const {
    return {{expert_place(rank), expert}, {model_place(rank), model}};
  }
  /// Which of a batch's sequences a rank takes.
  [[nodiscard]] Part sequences(Index rank) const { return {rank / model, data * expert}; }
};

}  // namespace switchyard
