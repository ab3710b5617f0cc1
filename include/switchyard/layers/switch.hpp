// The Switch layer's forward and backward passes: route, dispatch, run the experts, combine.
// y = p_i · E_i(x), and exactly zero for a token that overflows, which the block's residual then carries.
#pragma once

#include <switchyard/core/token_layout.hpp>
#include <switchyard/layers/experts.hpp>
#include <switchyard/routing/dispatch.hpp>
#include <switchyard/routing/exchange.hpp>
#include <switchyard/routing/gates.hpp>
#include <switchyard/routing/losses.hpp>
#include <switchyard/routing/plan.hpp>
#include <switchyard/routing/router.hpp>
#include <switchyard/routing/statistics.hpp>

namespace switchyard {

/// In one layer, and in all layers of a model together. Switch-C has 61,440.
inline constexpr Index most_experts = Index{1} << 20;

struct SwitchOptions {
  Index d_model = 0;
  Index d_ff = 0;
  Index experts = 0;
  Activation activation = Activation::relu;
  RoutingOptions routing{};
  bool router_bias = false;
  double expert_dropout = 0;

  void validate() const {
    require_positive(d_model, "SwitchLayer", "d_model");
    require_positive(d_ff, "SwitchLayer", "d_ff");
    require_fraction(expert_dropout, "SwitchLayer", "expert_dropout");
    routing.validate(experts);
    require(experts <= most_experts, "SwitchLayer", "experts must be at most ", most_experts, ", got ",
            experts);
    require_countable(
        3.0 * static_cast<double>(experts) * static_cast<double>(d_model) * static_cast<double>(d_ff),
        "SwitchLayer");
  }
};

struct SwitchWeights {
  RouterWeights router{};
  List<FeedForwardWeights> experts{};

  static SwitchWeights declare(const SwitchOptions& options) {
    options.validate();
    return {
        RouterWeights::declare(options.d_model, options.experts, options.router_bias),
        {options.experts, FeedForwardWeights::declare(options.d_model, options.d_ff, options.activation)}};
  }

  static void visit(auto& self, const Path& path, const auto& visitor) {
    RouterWeights::visit(self.router, path.child("router"), visitor);
    for (Index e = 0; e < self.experts.size(); ++e) {
      FeedForwardWeights::visit(self.experts[e], path.child("experts.expert_", e), visitor, e,
                                self.experts.size());
    }
  }
};

/// All that the backward pass needs: it does not refer to the caller's tokens. Use it again for the next
/// call, and that call allocates nothing.
template <class Scalar>
struct SwitchPass {
  RoutingStatistics routing;
  RoutingPlan plan;
  RouterPass<RealOf<Scalar>> router;
  List<Scalar> gates;
  TokenLayout layout;
  ExpertExchange exchange;
  Matrix<Scalar> expert_inputs;   ///< [rows of this process's experts, d_model]
  Matrix<Scalar> expert_outputs;  ///< [slots, d_model], before the gates
  ExpertsPass<Scalar> experts;
  ModuleId filled_by = ModuleId::none;
};

namespace detail {

/// The dropout stream of each of the experts' rows. It is drawn by token and expert, and so does not depend
/// on the slot that a token gets.
struct ExpertNoise {
  template <class Scalar>
  ExpertNoise(const SwitchPass<Scalar>& pass, double rate, const Mode& mode, Scratch& scratch,
              Context& context)
      : streams(scratch.matrix<RandomStream>(pass.exchange.rows(), 1, pass.exchange.most_rows())) {
    if (rate == 0) return;
    const RoutingPlan& plan = pass.plan;
    const RandomStream site = mode.random.at("experts");
    const MatrixView<RandomStream> slots = pass.exchange.slots_for(streams, scratch);
    for (Index slot = 0; slot < plan.slots(); ++slot) {
      const Index choice = plan.choice_in_slot[slot];
      slots(slot, 0) = choice == RoutingPlan::none
                           ? site
                           : pass.layout.stream_of(choice / plan.top_k, site).at(plan.expert[choice]);
    }
    pass.exchange.send_to_experts(slots, streams, context);
  }

  RandomStream operator()(Index row) const { return streams(row, 0); }

  MatrixView<RandomStream> streams;
};

}  // namespace detail

/// `x` and `y` are [rows, d_model], and may be the same memory.
template <ActivationScalar Scalar>
void switch_forward(const SwitchWeights& weights, const SwitchOptions& options, In<Scalar> x,
                    const TokenLayout& layout, const Mode& mode, Out<Scalar> y, SwitchPass<Scalar>& pass,
                    Context& context) {
  require_shape(x.shape(), {layout.rows(), options.d_model}, "SwitchLayer", "tokens");
  require_shape(y.shape(), x.shape(), "SwitchLayer", "an output");
  const RoutingOptions& routing = options.routing;
  RouterPass<RealOf<Scalar>>& router = pass.router;
  RoutingPlan& plan = pass.plan;
  ExpertExchange& exchange = pass.exchange;
  pass.layout = layout;

  // p = softmax(W_r x), the experts that serve each token, and their gates
  router_forward<Scalar>(weights.router, x, layout, routing.jitter, mode, router, context,
                         routing.bfloat16_router);
  plan_routing<RealOf<Scalar>>(router.logits, router.probabilities, layout, routing, mode, plan, context);
  gates_forward(router.probabilities, plan, routing.renormalize, pass.gates, routing.gate_scale);
  measure_routing(router, plan, routing.group, pass.routing, context);
  exchange.prepare(plan, context);

  Scratch scratch = context.scratch();
  const auto inputs = pass.expert_inputs.reuse_as(exchange.rows(), x.cols, exchange.most_rows());
  const auto outputs = pass.expert_outputs.reuse_as(plan.slots(), x.cols, plan.most_slots());
  const auto slots = exchange.slots_for(inputs, scratch);
  const auto results = exchange.rows_for(outputs, scratch);
  const ExpertOptions experts{options.activation, mode.noise(options.expert_dropout), exchange.most_rows()};
  const detail::ExpertNoise noise(pass, experts.dropout, mode, scratch, context);

  // y = Σ gate · E(x)
  dispatch(plan, x, slots, context);
  exchange.send_to_experts(slots, inputs, context);
  experts_forward(exchange.own(weights.experts), experts, inputs, exchange.offsets(), results, pass.experts,
                  context, noise);
  exchange.send_to_tokens(results, outputs, context);
  combine(plan, outputs, y, context, pass.gates);
}

/// The gradient of Σ y·dy + loss_weight · (balance_weight · balance loss + z_weight · z-loss).
/// Adds to `gradients` and writes `dx`, which may be the same memory as `dy`.
template <ActivationScalar Scalar>
void switch_backward(const SwitchWeights& weights, const SwitchOptions& options,
                     const SwitchPass<Scalar>& pass, In<Scalar> dy, SwitchWeights& gradients, Out<Scalar> dx,
                     Context& context, double loss_weight = 1) {
  using Real = RealOf<Scalar>;
  const RoutingPlan& plan = pass.plan;
  require(!plan.offsets.empty(), "SwitchLayer", "backward needs a pass that forward has filled");
  require_shape(dy.shape(), {plan.rows(), options.d_model}, "SwitchLayer", "dy");
  require_shape(dx.shape(), dy.shape(), "SwitchLayer", "dx");
  const RoutingOptions& routing = options.routing;
  const ExpertExchange& exchange = pass.exchange;
  Scratch scratch = context.scratch();
  auto* d_gates = scratch.array<Real>(pass.gates.size());
  const auto d_results = scratch.matrix<Scalar>(exchange.rows(), dy.cols, exchange.most_rows());
  const auto d_slots = scratch.matrix<Scalar>(plan.slots(), dy.cols, plan.most_slots());
  const auto d_outputs = exchange.slots_for(d_results, scratch);
  const auto d_inputs = exchange.rows_for(d_slots, scratch);

  // d_gate = dy · E(x), and dx = E′(gate · dy)
  combine_gate_gradient<Scalar>(plan, pass.expert_outputs, dy, d_gates, context);
  dispatch(plan, dy, d_outputs, context, pass.gates);
  exchange.send_to_experts(d_outputs, d_results, context);
  experts_backward(exchange.own(weights.experts), pass.experts, pass.expert_inputs, exchange.offsets(),
                   d_results, exchange.own(gradients.experts), d_inputs, context);
  exchange.send_to_tokens(d_inputs, d_slots, context);
  combine(plan, d_slots, dx, context);

  // The gates and both losses add to dp, and the router adds to dx.
  const auto d_router = RouterGradient<Real>::zeros(pass.router, scratch);
  gates_backward(pass.router.probabilities, plan, routing.renormalize, d_gates, d_router.d_probabilities,
                 routing.gate_scale);
  balance_loss_backward(pass.routing, pass.layout, loss_weight * routing.balance_weight, d_router, context);
  z_loss_backward(pass.routing, pass.router, loss_weight * routing.z_weight, d_router);
  router_backward(weights.router, pass.router, pass.layout, d_router, gradients.router, dx, context);
}

}  // namespace switchyard
