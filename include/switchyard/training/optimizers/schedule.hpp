// The learning rate at each step.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include <switchyard/core/basics/scalar.hpp>

namespace switchyard {

/// The rate rises linearly over `warmup` steps, and then follows `decay`.
struct Schedule {
  enum class Decay : std::uint8_t {
    none,
    inverse_sqrt,  ///< rate · sqrt(hold / step), once the step is past `hold`.
    linear,        ///< Reaches zero just after step `last`.
  };

  double rate = 1e-3;
  Index warmup = 0;
  Decay decay = Decay::none;
  Index hold = 1;  ///< The last step at the full rate.
  Index last = 0;

  /// The paper's pre-training rate for Adafactor: 1 / sqrt(step), but at most `highest`.
  static Schedule paper(double highest = 0.01) {
    Schedule schedule{.rate = highest, .decay = Decay::inverse_sqrt};
    schedule.validate();
    schedule.hold = std::llround(std::clamp(1 / (highest * highest), 1.0, 1e15));
    return schedule;
  }

  /// Steps count from 1.
  [[nodiscard]] double at(Index step) const {
    const auto ratio = [](Index a, Index b) { return static_cast<double>(a) / static_cast<double>(b); };
    if (step < warmup) return rate * ratio(step, warmup);
    const Index start = std::max(hold, warmup);
    if (step <= start || decay == Decay::none) return rate;
    if (decay == Decay::inverse_sqrt) return rate * std::sqrt(ratio(start, step));
    return step > last ? 0 : rate * ratio(last + 1 - step, last + 1 - start);
  }

  void validate() const {
    require(is_finite(rate) && rate > 0, "schedule", "the learning rate must be above 0, got ", rate);
    require(warmup >= 0, "schedule", "warmup must not be negative, got ", warmup);
    require_positive(hold, "schedule", "hold");
    if (decay == Decay::linear) require_positive(last, "schedule", "a linear decay's last step");
  }
};

constexpr std::string_view name_of(Schedule::Decay decay) {
  return decay == Schedule::Decay::none     ? "constant"
         : decay == Schedule::Decay::linear ? "linear"
                                            : "inverse-sqrt";
}

}  // namespace switchyard
