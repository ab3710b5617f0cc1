// One optimizer step for any weights: complete the gradients across processes, clip them, update.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <string>
#include <variant>

#include <switchyard/training/optimizers/adafactor.hpp>
#include <switchyard/training/optimizers/adamw.hpp>
#include <switchyard/training/optimizers/schedule.hpp>
#include <switchyard/training/optimizers/trained_tensor.hpp>

namespace switchyard {

struct OptimizerOptions {
  std::variant<AdamW, Adafactor> rule{};
  Schedule schedule{};
  double weight_decay = 0;  ///< Matrices shrink by rate · weight_decay at each step.
  double clip_norm = 1;     ///< The most that the norm of all gradients together may be. 0: no limit.
  /// The routers start near zero, where Adafactor's relative steps would never move them. They then step as
  /// if their RMS were at least 4 / sqrt(d_model). The trainer sets it for an upcycled model.
  bool has_new_routers = false;
  /// New weights among trained ones, such as a student's networks, have further to go. They follow the
  /// schedule as if its rate were at least this.
  double new_weights_rate = 0;

  [[nodiscard]] List<Moment> moments_for(const Piece& weight) const {
    return std::visit([&](const auto& chosen) { return chosen.moments_for(weight); }, rule);
  }

  /// How many values a trained weight keeps in memory: its own, its gradient's and its moments'.
  [[nodiscard]] double values_for(const Piece& weight) const {
    double values = 2 * static_cast<double>(weight.size());
    for (const Moment& moment : moments_for(weight)) values += static_cast<double>(moment.piece.size());
    return values;
  }

  void validate() const {
    std::visit([](const auto& chosen) { chosen.validate(); }, rule);
    schedule.validate();
    require_not_negative(weight_decay, "optimizer", "weight_decay");
    require_not_negative(clip_norm, "optimizer", "clip_norm");
    require_not_negative(new_weights_rate, "optimizer", "new_weights_rate");
  }
};

/// Weights that have a gradient must be writable and stored as Real. An idle expert counts as having a
/// gradient of zero.
template <class Real>
class Optimizer {
 public:
  /// `gradients` tell which weights are trained: those whose gradient has values.
  template <class Weights>
  Optimizer(const OptimizerOptions& options, const Weights& gradients)
      : Optimizer(options, gradients, gradients, {}) {}

  /// For one process's share of weights whose shapes are those of `whole`. `new_weights` are names.
  template <class Weights>
  Optimizer(const OptimizerOptions& options, const Weights& gradients, const Weights& whole,
            const Partition& partition, const std::set<std::string>& new_weights = {})
      : options_(options) {
    options.validate();
    const List<const Tensor*> slopes = tensors_of(gradients);
    for_each_piece(whole, partition, [&](const Parameter& parameter, const Piece& piece) {
      TrainedTensor tensor{parameter.path.str(), parameters_++, piece};
      require(tensor.number < slopes.size(), "optimizer", "there is no gradient for ", tensor.name);
      if (!slopes[tensor.number]->has_values()) return;
      tensor.is_expert = parameter.expert >= 0;
      tensor.is_table = parameter.is_table();
      tensor.initial_gain = parameter.initial_gain;
      tensor.decays = parameter.is_narrowable() || parameter.role == Role::router;
      if (options.has_new_routers && parameter.role == Role::router)
        tensor.least_size = 4 / std::sqrt(as_double(piece.whole.cols));
      if (new_weights.contains(tensor.name))
        tensor.rate_factor = std::max(1.0, options.new_weights_rate / options.schedule.rate);
      tensor.moments = options.moments_for(piece);
      for (Moment& moment : tensor.moments)
        moment.values = Tensor::zeros(moment.piece.rows.size(), moment.piece.cols.size(), dtype_of<Real>());
      tensors_.push_back(std::move(tensor));
    });
    // The largest go first, so that no thread is left with one at the end.
    std::ranges::sort(tensors_, {}, [](const TrainedTensor& tensor) {
      return std::pair(-Piece::all(tensor.piece.whole).size(), tensor.number);
    });
  }

  /// Returns the gradients' norm before clipping. If that is not finite, it throws and leaves the weights
  /// alone. The gradients stay: clear them, or use replace_gradients(). `on_updated` is as in UpdateStep.
  template <class Weights>
  double step(Weights& weights, Weights& gradients, Context& context,
              FunctionRef<void(Index)> on_updated = {}) {
    bind(weights, &TrainedTensor::weight, "weights", context);
    bind(gradients, &TrainedTensor::gradient, "gradients", context);
    sum_gradients(context);
    const double norm = gradient_norm(context);
    if (!is_finite(norm))
      throw NotFinite(concat("optimizer: the gradients of step ", steps_ + 1, " are not finite"));
    ++steps_;
    const double scale = options_.clip_norm > 0 ? std::min(1.0, options_.clip_norm / (norm + 1e-6)) : 1;
    const UpdateStep step{steps_, options_.schedule.at(steps_), scale, options_.weight_decay, on_updated};
    std::visit([&](const auto& rule) { rule.template update<Real>(tensors_, step, context); }, options_.rule);
    return norm;
  }

  [[nodiscard]] Index steps() const { return steps_; }
  void set_steps(Index steps) { steps_ = steps; }

  /// By "<weight>.<moment>", for saving and restoring.
  [[nodiscard]] std::map<std::string, Tensor*> moments() {
    std::map<std::string, Tensor*> named;
    for (TrainedTensor& tensor : tensors_) {
      for (Moment& moment : tensor.moments) named[tensor.name + "." + moment.name] = &moment.values;
    }
    return named;
  }

 private:
  /// At every step, since the caller may have moved or replaced the tensors.
  template <class Weights>
  void bind(Weights& given, Tensor* TrainedTensor::* place, std::string_view what, Context& context) {
    Scratch scratch = context.scratch();
    auto* found = scratch.array<Tensor*>(parameters_);
    Index count = 0;
    for_each_parameter(given, [&](const Parameter&, Tensor& tensor) {
      if (count < parameters_) found[count] = &tensor;
      ++count;
    });
    require(count == parameters_, "optimizer", "expected ", what, " of ", parameters_, " tensors, got ",
            count);
    for (TrainedTensor& trained : tensors_) {
      Tensor* tensor = trained.*place = found[trained.number];
      require_shape(tensor->shape(), trained.piece.shape(), "optimizer", trained.name);
      require(tensor->is_writable() && tensor->dtype() == dtype_of<Real>(), "optimizer", trained.name,
              " must be writable ", name_of(dtype_of<Real>()), " in the ", what,
              ": converted() makes such tensors");
    }
  }

  /// Losses are already means over the whole batch, so this is a sum and not a mean.
  void sum_gradients(Context& context) {
    for (const bool experts : {false, true}) {
      for (TrainedTensor& tensor : tensors_) {
        if (tensor.is_expert != experts || holders_of(experts, context).size() == 1) continue;
        const MatrixView<Real> gradient = Gradient(*tensor.gradient).to_add_to<Real>();
        holders_of(experts, context).sum(std::span<Real>(gradient.data, gradient.row(gradient.rows)));
      }
    }
  }

  /// Each value counts once, on the first process that holds it.
  double gradient_norm(Context& context) const {
    Scratch scratch = context.scratch();
    auto* squares = scratch.array<double>(tensors_.size());
    context.parallel_for(tensors_.size(), [&](Index i, Index /*worker*/) {
      const TrainedTensor& tensor = tensors_[i];
      const bool is_first = is_first_holder(tensor.is_expert, tensor.piece, context);
      double sum = 0;
      const MatrixView<const Real> g = tensor.gradient->values<Real>();
      for (Index row = 0; row < g.rows && is_first && !tensor.gradient->is_known_zero(); ++row) {
        sum += kernels::dot_rows(context.isa(), g.row(row), g.row(row), g.cols);
      }
      squares[i] = sum;
    });
    return std::sqrt(
        context.group(&Team::all).total(std::accumulate(squares, squares + tensors_.size(), 0.0)));
  }

  OptimizerOptions options_;
  Index parameters_ = 0;  // frozen ones included
  List<TrainedTensor> tensors_;
  Index steps_ = 0;
};

}  // namespace switchyard
