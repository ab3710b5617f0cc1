// Routing's last step: each choice's gate is the score of the expert that it reached. This is how the
// router learns from the task.
#pragma once

#include <switchyard/core/basics/list.hpp>
#include <switchyard/core/matrix.hpp>
#include <switchyard/routing/plan.hpp>

namespace switchyard {

/// gates [choices]: g = scale · p_e, or scale · p_e / Σ p over the token's choices; 0 if unserved. It is
/// rounded to Scalar, and is the only thing that leaves the router's precision. `scores` is a matrix [rows,
/// experts], or the plan's shortlists.
template <ActivationScalar Scalar, class Real = RealOf<Scalar>>
void gates_forward(const auto& scores, const RoutingPlan& plan, bool renormalize, List<Scalar>& gates,
                   double scale = 1) {
  require_shape(scores.shape(), {plan.rows(), plan.experts()}, "gates", "scores");
  gates.reset(plan.expert.size(), Scalar(0));
  for (Index choice = 0; choice < gates.size(); ++choice) {
    if (plan.expert[choice] == RoutingPlan::none) continue;
    const Index row = choice / plan.top_k;
    const auto score = static_cast<Real>(scores(row, plan.expert[choice]));
    const Real sum =
        detail::gate_divisor<Real>(scores, row, &plan.wanted[row * plan.top_k], plan.top_k, renormalize);
    gates[choice] = static_cast<Scalar>(static_cast<Real>(scale) * score / sum);
  }
}

/// dp_e += d / sum, with d = scale · dg. When renormalising, each of the token's choices also gets −d · p_e /
/// sum².
template <class Real>
void gates_backward(In<Real> scores, const RoutingPlan& plan, bool renormalize, const Real* d_gates,
                    MatrixView<Real> d_scores, double scale = 1) {
  require_shape(d_scores.shape(), {plan.rows(), plan.experts()}, "gates", "d_scores");
  for (Index choice = 0; choice < plan.expert.size(); ++choice) {
    const Index expert = plan.expert[choice];
    if (expert == RoutingPlan::none) continue;
    const Index row = choice / plan.top_k;
    const Real sum =
        detail::gate_divisor<Real>(scores, row, &plan.wanted[row * plan.top_k], plan.top_k, renormalize);
    const Real d = static_cast<Real>(scale) * d_gates[choice];
    d_scores(row, expert) += d / sum;
    for (Index rank = 0; renormalize && rank < plan.top_k; ++rank) {
      d_scores(row, plan.wanted[row * plan.top_k + rank]) -= d * scores(row, expert) / (sum * sum);
    }
  }
}

}  // namespace switchyard
