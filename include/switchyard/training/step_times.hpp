// Times training steps as they run, and in the fixed-shape form.
#pragma once

#include <switchyard/training/trainer.hpp>

namespace switchyard {

/// Medians over turns. Alternate the turns of whatever is compared, so that a busy machine slows all alike.
class StepTimes {
 public:
  static constexpr Index usual_turns = 7;

  /// Trains for a few steps in each form.
  template <class Scalar>
  void add_turn(Trainer<Scalar>& trainer, const Dataset& data) {
    constexpr Index timed_steps = 3;
    for (const bool fixed_shape : {true, false}) {
      ModelOptions options = trainer.model().options();
      options.block.routing.fixed_shape = fixed_shape;
      trainer.set_model_options(options);
      trainer.step(data);  // warms the buffers
      for (Index step = 0; step < timed_steps; ++step) {
        const StepReport report = trainer.step(data);
        if (!fixed_shape) seconds_.push_back(report.seconds);
        (fixed_shape ? fixed_shape_rates_ : rates_)
            .push_back(static_cast<double>(report.tokens) / report.seconds);
      }
    }
  }

  [[nodiscard]] double seconds() const { return median(seconds_); }
  [[nodiscard]] double tokens_per_second() const { return median(rates_); }
  /// Where every expert computes all its slots.
  [[nodiscard]] double fixed_shape_tokens_per_second() const { return median(fixed_shape_rates_); }

 private:
  List<double> seconds_;
  List<double> rates_;
  List<double> fixed_shape_rates_;
};

}  // namespace switchyard
