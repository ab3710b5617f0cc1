// Routes tokens whose logits are given.
#pragma once

#include <switchyard/routing/statistics.hpp>

#include "support/values.hpp"

namespace switchyard::test {

struct Routed {
  RouterPass<double> router;
  RoutingPlan plan;
  RoutingStatistics statistics;
};

inline Routed route(In<double> logits, const TokenLayout& layout, const RoutingOptions& options,
                    Context& context, const Tensor& selection_bias = {}) {
  Matrix<double> identity(logits.cols, logits.cols);
  for (Index e = 0; e < logits.cols; ++e) identity(e, e) = 1;
  Routed out;
  router_forward<double>({tensor_of(identity)}, logits, layout, 0, evaluation, out.router, context, false,
                         Keep::activations, options.scoring);
  plan_routing<double>(out.router.logits, out.router.scores(), layout, options, evaluation, out.plan, context,
                       selection_bias);
  measure_routing(out.router, out.plan, options.group, out.statistics, context);
  return out;
}

/// One sequence without padding.
inline Routed route(const List<List<double>>& logits, const RoutingOptions& options,
                    const List<double>& bias = {}) {
  Context context;
  return route(matrix_of<double>(logits), TokenLayout(1, logits.size()), options, context,
               bias.empty() ? Tensor() : tensor_of(matrix_of<double>({bias})));
}

}  // namespace switchyard::test
