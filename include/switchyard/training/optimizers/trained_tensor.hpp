// One weight as an optimizer sees it: with its gradient, its state and its place in the whole model.
#pragma once

#include <string>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/core/distributed/partition.hpp>

namespace switchyard {

/// A running average that an optimizer keeps for a weight.
struct Moment {
  std::string name;
  Piece piece{};
  Tensor values{};
};

struct TrainedTensor {
  std::string name;
  Index number = 0;  ///< In visiting order.
  Piece piece{};
  Tensor* weight = nullptr;  ///< This and the next are set for one step.
  Tensor* gradient = nullptr;
  bool is_expert = false;
  bool is_table = false;
  bool decays = false;       ///< Weight decay leaves norms and biases alone.
  double least_size = 1e-3;  ///< Adafactor takes the steps of a weight whose RMS is at least this.
  double initial_gain = 1;   ///< As in Parameter.
  double rate_factor = 1;    ///< On the schedule's rate.
  List<Moment> moments{};

  /// Among the model group, whose other members hold the rest.
  [[nodiscard]] bool is_split() const { return piece.shape() != piece.whole; }

  template <class Real>
  MatrixView<Real> moment(Index i) {
    return moments[i].values.edit<Real>();
  }
};

/// What an optimizer needs to know of one step.
struct UpdateStep {
  Index number = 1;
  double rate = 0;
  double gradient_scale = 1;  ///< From clipping.
  double weight_decay = 0;
  /// Called from any thread with the number of each weight that has changed, while that is still in the
  /// cache.
  FunctionRef<void(Index)> on_updated{};

  [[nodiscard]] double rate_of(const TrainedTensor& tensor) const { return rate * tensor.rate_factor; }
  [[nodiscard]] double shrink(const TrainedTensor& tensor) const {
    return tensor.decays ? 1 - rate_of(tensor) * weight_decay : 1;
  }
};

}  // namespace switchyard
