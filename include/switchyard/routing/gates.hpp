// Routing's last step: each choice's gate is the probability of the expert that it reached. This is how the
// router learns from the task.
#pragma once

#include <switchyard/core/basics/list.hpp>
#include <switchyard/core/matrix.hpp>
#include <switchyard/routing/plan.hpp>

namespace switchyard {
namespace detail {

/// What a row's gates are divided by.
template <class Real>
Real gate_divisor(const Real* p, const RoutingPlan& plan, Index row, bool renormalize) {
  if (!renormalize) return 1;
  Real sum = 0;
  for (Index rank = 0; rank < plan.top_k; ++rank) sum += p[plan.wanted[row * plan.top_k + rank]];
  return sum;
}

}  // namespace detail

/// gates [choices]: g = scale · p_e, or scale · p_e / Σ p over the token's choices; 0 if unserved. It is
/// rounded to Scalar, and is the only thing that leaves the router's precision.
template <ActivationScalar Scalar, class Real = RealOf<Scalar>>
void gates_forward(In<Real> probabilities, const RoutingPlan& plan, bool renormalize, List<Scalar>& gates,
                   double scale = 1) {
  require_shape(probabilities.shape(), {plan.rows(), plan.experts()}, "gates", "probabilities");
  gates.reset(plan.expert.size(), Scalar(0));
  for (Index choice = 0; choice < gates.size(); ++choice) {
    if (plan.expert[choice] == RoutingPlan::none) continue;
    const Index row = choice / plan.top_k;
    const Real* p = probabilities.row(row);
    gates[choice] = static_cast<Scalar>(static_cast<Real>(scale) * p[plan.expert[choice]] /
                                        detail::gate_divisor(p, plan, row, renormalize));
  }
}

/// dp_e += d / sum, with d = scale · dg. When renormalising, each of the token's choices also gets −d · p_e /
/// sum².
template <class Real>
void gates_backward(In<Real> probabilities, const RoutingPlan& plan, bool renormalize, const Real* d_gates,
                    MatrixView<Real> d_probabilities, double scale = 1) {
  require_shape(d_probabilities.shape(), {plan.rows(), plan.experts()}, "gates", "d_probabilities");
  for (Index choice = 0; choice < plan.expert.size(); ++choice) {
    const Index expert = plan.expert[choice];
    if (expert == RoutingPlan::none) continue;
    const Index row = choice / plan.top_k;
    const Real sum = detail::gate_divisor(probabilities.row(row), plan, row, renormalize);
    const Real d = static_cast<Real>(scale) * d_gates[choice];
    d_probabilities(row, expert) += d / sum;
    for (Index rank = 0; renormalize && rank < plan.top_k; ++rank) {
      d_probabilities(row, plan.wanted[row * plan.top_k + rank]) -=
          d * probabilities(row, expert) / (sum * sum);
    }
  }
}

}  // namespace switchyard
