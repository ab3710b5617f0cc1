// The gradients of the router's two losses. Their values are RoutingStatistics::balance_loss() and z_loss().
#pragma once

#include <switchyard/core/context.hpp>
#include <switchyard/core/token_layout.hpp>
#include <switchyard/kernels/rows/sums.hpp>
#include <switchyard/routing/router.hpp>
#include <switchyard/routing/statistics.hpp>

namespace switchyard {

/// L = N · Σ f_i P_i, where P_i is the mean of p_i over S tokens and f has no gradient: dp_i += weight · N
/// f_i / S.
template <class Real>
void balance_loss_backward(const RoutingStatistics& routing, const TokenLayout& layout, double weight,
                           const RouterGradient<Real>& d, Context& context) {
  const Index experts = routing.demand.size();
  require_shape(d.d_probabilities.shape(), {layout.rows(), experts}, "balance_loss", "d_probabilities");
  if (routing.tokens == 0) return;
  const auto tokens = static_cast<double>(routing.tokens);
  Scratch scratch = context.scratch();
  auto* slope = scratch.array<Real>(experts);
  for (Index e = 0; e < experts; ++e) {
    slope[e] =
        static_cast<Real>(weight * static_cast<double>(experts * routing.demand[e]) / (tokens * tokens));
  }
  context.for_each_row(layout.rows(), experts, [&](Index row) {
    if (layout.is_real(row)) kernels::add_row(context.isa(), slope, d.d_probabilities.row(row), experts);
  });
}

/// L = the mean of logsumexp² over S tokens: d_logsumexp += weight · 2 · logsumexp / S.
template <class Real>
void z_loss_backward(const RoutingStatistics& routing, const RouterPass<Real>& router, double weight,
                     const RouterGradient<Real>& d) {
  require_shape(d.d_probabilities.shape(), router.logits.shape(), "z_loss", "d_probabilities");
  if (routing.tokens == 0) return;
  const auto slope = static_cast<Real>(2 * weight / static_cast<double>(routing.tokens));
  for (Index row = 0; row < router.logsumexp.size(); ++row)
    d.d_logsumexp[row] += slope * router.logsumexp[row];
}

}  // namespace switchyard
