// Times a model's steps as they run, and in the fixed-shape form.
#pragma once

#include <switchyard/core/basics/timing.hpp>
#include <switchyard/training/trainer.hpp>

namespace switchyard {

/// Medians over turns. Alternate the turns of whatever is compared, so that a busy machine slows all alike.
class StepTimes {
 public:
  /// Calls `add_turn(i)` for each of `count` things in turn, seven times over or until a minute has passed.
  static void in_turns(Index count, Context& context, FunctionRef<void(Index)> add_turn) {
    const Stopwatch watch;
    for (Index turn = 0; turn < 7 && shared_seconds(watch, context) < 60; ++turn) {
      for (Index i = 0; i < count; ++i) add_turn(i);
    }
  }

  /// Whole training steps, on a copy of the weights and at a rate too small to move their routing.
  template <ActivationScalar Scalar>
  void add_training_turn(const ModelOptions& model, const ModelWeights& weights, TrainerOptions training,
                         const Dataset& data, Context& context) {
    training.optimizer.schedule = {.rate = 1e-12};
    Trainer<Scalar> trainer(model, weights, training, context);
    add_turn(
        model, context, [&](const ModelOptions& form) { trainer.set_model_options(form); },
        [&] { return trainer.step(data).tokens; });
  }

  /// Forward passes on this process's part of a batch. The model is left with `options`.
  template <ActivationScalar Scalar>
  void add_evaluation_turn(EncoderDecoder<Scalar>& model, const ModelOptions& options, const Batch& batch,
                           Context& context) {
    ModelPass<Scalar> pass;
    add_turn(
        options, context, [&](const ModelOptions& form) { model.set_options(form); },
        [&] {
          model.loss(batch, pass, context);
          return context.group().total(batch.tokens());
        });
  }

  [[nodiscard]] double seconds() const { return median(seconds_); }
  [[nodiscard]] double tokens_per_second() const { return median(rates_); }
  /// Where every expert computes all its slots. Unset where processes share those of a batch.
  [[nodiscard]] std::optional<double> fixed_shape_tokens_per_second() const {
    return fixed_shape_rates_.empty() ? std::nullopt : std::optional(median(fixed_shape_rates_));
  }

 private:
  /// The mean over the processes, so that they all decide alike when to stop.
  static double shared_seconds(const Stopwatch& watch, Context& context) {
    ProcessGroup& all = context.group(&Team::all);
    return all.total(watch.seconds()) / as_double(all.size());
  }

  /// A few steps in each form. `step` returns its number of tokens.
  void add_turn(ModelOptions options, Context& context, FunctionRef<void(const ModelOptions&)> set_form,
                FunctionRef<Index()> step) {
    constexpr Index timed_steps = 3;
    constexpr double long_step = 2;  // seconds, of which one is enough
    for (const bool fixed_shape : {true, false}) {
      if (fixed_shape && options.block.routing.group == Group::batch && context.group().size() > 1) continue;
      options.block.routing.fixed_shape = fixed_shape;
      set_form(options);
      // The first step warms the buffers, unless it is so long that this makes no difference.
      for (Index i = 0; i <= timed_steps; ++i) {
        const Stopwatch watch;
        const auto tokens = static_cast<double>(step());
        const double seconds = shared_seconds(watch, context);
        if (i == 0 && seconds < long_step) continue;
        if (!fixed_shape) seconds_.push_back(seconds);
        (fixed_shape ? fixed_shape_rates_ : rates_).push_back(tokens / seconds);
        if (seconds >= long_step) break;
      }
    }
  }

  List<double> seconds_;
  List<double> rates_;
  List<double> fixed_shape_rates_;
};

}  // namespace switchyard
