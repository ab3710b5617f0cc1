// Evens out the experts' load without a loss (Wang et al., arXiv 2408.15664).
#pragma once

#include <switchyard/routing/router.hpp>
#include <switchyard/routing/statistics.hpp>

namespace switchyard {

inline constexpr double usual_bias_rate = 0.001;

/// b_i += rate · sign(mean requests − requests_i). Call it after each step, with the sum of that step's
/// statistics. `bias` is a router's `selection_bias`, in float32 or float64.
inline void balance_selection_bias(Tensor& bias, const RoutingStatistics& step,
                                   double rate = usual_bias_rate) {
  require_not_negative(rate, "bias balancing", "the rate");
  require(bias.exists(), "bias balancing", "the layer has no selection bias: set routing.selection_bias");
  const Index experts = step.requests.size();
  require_shape(bias.shape(), {1, experts}, "bias balancing", "a selection bias");
  const auto move = [&]<class Real>(MatrixView<Real> values) {
    for (Index e = 0; e < experts; ++e) {
      const Index shortfall = step.choices - experts * step.requests[e];
      if (shortfall != 0) values(0, e) += static_cast<Real>(shortfall > 0 ? rate : -rate);
    }
  };
  bias.dtype() == DType::float64 ? move(bias.edit<double>()) : move(bias.edit<float>());
}

}  // namespace switchyard
