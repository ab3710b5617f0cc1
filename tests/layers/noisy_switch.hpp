// Options that bring all parts of a Switch layer into play.
#pragma once

#include <switchyard/layers/switch.hpp>

#include "support/catch.hpp"

namespace switchyard::test {

/// Each way of routing, under a capacity that drops some tokens, with jitter and both losses.
inline RoutingOptions each_routing() {
  RoutingOptions routing =
      GENERATE(RoutingOptions{.capacity = factor(0.75)}, RoutingOptions{.capacity = dropless()},
               RoutingOptions{.capacity = slots(1), .group = Group::sequence},
               RoutingOptions{.capacity = factor(0.75), .top_k = 2},
               RoutingOptions{.capacity = factor(0.75), .top_k = 2, .renormalize = true},
               RoutingOptions{.capacity = factor(0.75),
                              .top_k = 2,
                              .renormalize = true,
                              .filling = Filling::causal,
                              .gate_scale = 0.3},
               RoutingOptions{.capacity = factor(0.75), .priority = Priority::probability},
               RoutingOptions{.capacity = factor(0.75), .reroute_rounds = 2},
               RoutingOptions{.capacity = factor(0.75), .top_k = 2, .priority = Priority::gate},
               RoutingOptions{.capacity = factor(0.75), .reroute_rounds = 1, .scoring = Scoring::sigmoid},
               RoutingOptions{.capacity = factor(0.75),
                              .top_k = 2,
                              .renormalize = true,
                              .gate_scale = 2.5,
                              .scoring = Scoring::sigmoid,
                              .selection_bias = true,
                              .expert_groups = 2});
  routing.jitter = 0.2;
  routing.balance_weight = 0.7;
  routing.z_weight = 0.3;
  return routing;
}

/// Sigmoid scores come with a shared expert, and a selection bias with a gate on that.
inline SwitchOptions noisy_switch(Index d_model, Index d_ff, const RoutingOptions& routing,
                                  Activation activation = Activation::gated_gelu) {
  return {d_model,
          d_ff,
          4,
          activation,
          routing,
          true,
          0.25,
          routing.scoring == Scoring::sigmoid ? d_ff + 1 : 0,
          routing.selection_bias};
}

}  // namespace switchyard::test
