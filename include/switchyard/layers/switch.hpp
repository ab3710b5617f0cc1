// The Switch layer's forward and backward passes: route, dispatch, run the experts, combine.
// y = p_i · E_i(x), and exactly zero for a token that overflows, which the block's residual then carries.
#pragma once

#include <switchyard/core/token_layout.hpp>
#include <switchyard/layers/serve.hpp>
#include <switchyard/layers/shared_expert.hpp>
#include <switchyard/routing/bias_balancing.hpp>
#include <switchyard/routing/losses.hpp>
#include <switchyard/routing/route.hpp>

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
  Index shared_d_ff = 0;     ///< Above 0, every real token also passes through a shared expert of this width.
  bool shared_gate = false;  ///< Its output is multiplied by sigmoid(w · x).

  void validate() const {
    require_positive(d_model, "SwitchLayer", "d_model");
    require_positive(d_ff, "SwitchLayer", "d_ff");
    require_fraction(expert_dropout, "SwitchLayer", "expert_dropout");
    require(shared_d_ff >= 0, "SwitchLayer", "shared_d_ff must not be negative, got ", shared_d_ff);
    require(!shared_gate || shared_d_ff > 0, "SwitchLayer",
            "shared_gate needs a shared expert: set shared_d_ff");
    routing.validate(experts);
    require(experts <= most_experts, "SwitchLayer", "experts must be at most ", most_experts, ", got ",
            experts);
    require_countable(
        3 * as_double(d_model) * (as_double(experts) * as_double(d_ff) + as_double(shared_d_ff)),
        "SwitchLayer");
  }
};

struct SwitchWeights {
  RouterWeights router{};
  List<FeedForwardWeights> experts{};
  SharedExpertWeights shared{};
  std::uint64_t noise_seed = 0;  ///< A lone layer's seed, on which its jitter and dropout depend too.

  [[gnu::cold]] static SwitchWeights declare(const SwitchOptions& options) {
    options.validate();
    const auto network = [&](Index d_ff) {
      return FeedForwardWeights::declare(options.d_model, d_ff, options.activation);
    };
    SwitchWeights weights{RouterWeights::declare(options.d_model, options.experts, options.router_bias,
                                                 options.routing.selection_bias),
                          {options.experts, network(options.d_ff)}};
    if (options.shared_d_ff > 0) weights.shared.network = network(options.shared_d_ff);
    if (options.shared_gate) weights.shared.gate = Tensor::declared(1, options.d_model);
    return weights;
  }

  static void visit(auto& self, const Path& path, const auto& visitor) {
    RouterWeights::visit(self.router, path.child("router"), visitor);
    for (Index e = 0; e < self.experts.size(); ++e) {
      FeedForwardWeights::visit(self.experts[e], path.child("experts.expert_", e), visitor, e,
                                self.experts.size());
    }
    SharedExpertWeights::visit(self.shared, path, visitor);
  }
};

/// All that the backward pass needs: it does not refer to the caller's tokens. Use it again for the next
/// call, and that call allocates nothing.
template <class Scalar>
struct SwitchPass : ServedTokens<Scalar> {
  SharedExpertPass<Scalar> shared;
  Keep kept = Keep::results;
  ModuleId filled_by = ModuleId::none;
};

/// `x` and `y` are [rows, d_model], and may be the same memory.
template <ActivationScalar Scalar>
void switch_forward(const SwitchWeights& weights, const SwitchOptions& options, In<Scalar> x,
                    const TokenLayout& layout, Mode mode, Out<Scalar> y, SwitchPass<Scalar>& pass,
                    Context& context, Keep keep = Keep::activations, WantedRows wanted = WantedRows::all) {
  require(weights.router.weight.exists(), "SwitchLayer", "it has no weights: they were moved away");
  require_shape(x.shape(), {layout.rows(), options.d_model}, "SwitchLayer", "tokens");
  require_shape(y.shape(), x.shape(), "SwitchLayer", "an output");
  const RoutingOptions& routing = options.routing;
  ExpertExchange& exchange = pass.exchange;
  pass.kept = Keep::results;  // until the pass is whole
  pass.layout = layout;
  mode = mode.for_seed(weights.noise_seed);

  // The scores of W_r x, the experts that serve each token, and their gates
  route_tokens<Scalar>(weights.router, routing, x, layout, mode, keep, pass, context, wanted);
  exchange.prepare(pass.plan, context);

  if (weights.shared.exists()) {
    shared_expert_forward(weights.shared, options.activation, options.expert_dropout, x, layout,
                          mode.at("shared"), pass.shared, context, keep);
  }

  // y = Σ gate · E(x) + g · S(x). Only whole experts in this process can be streamed, and only on slots with
  // a token.
  const bool streams = keep == Keep::results && !routing.fixed_shape &&
                       context.group(&Team::experts).size() == 1 && context.group(&Team::model).size() == 1;
  const auto experts = exchange.own(weights.experts);
  const ExpertOptions how{options.activation, mode.noise(options.expert_dropout), exchange.most_rows()};
  if (streams) {
    detail::serve_streaming(experts, how, mode.random.at("experts"), x, y, pass, context);
  } else {
    detail::serve_in_slots(experts, how, mode.random.at("experts"), x, y, pass, context);
  }
  if (weights.shared.exists()) add_shared_expert(pass.shared, y, context);
  pass.kept = keep;
}

/// The gradient of Σ y·dy + loss_weight · (balance_weight · balance loss + z_weight · z-loss).
/// Adds to `gradients` and writes `dx`, which may be the same memory as `dy`.
template <ActivationScalar Scalar>
void switch_backward(const SwitchWeights& weights, const SwitchOptions& options,
                     const SwitchPass<Scalar>& pass, In<Scalar> dy, SwitchWeights& gradients, Out<Scalar> dx,
                     Context& context, double loss_weight = 1) {
  using Real = RealOf<Scalar>;
  const RoutingPlan& plan = pass.plan;
  require(pass.kept == Keep::activations, "SwitchLayer", "backward needs a pass that forward has filled");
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

  const auto d_shared = scratch.matrix<Scalar>(weights.shared.exists() ? dy.rows : 0, dy.cols);
  if (weights.shared.exists())
    shared_expert_backward(weights.shared, pass.shared, pass.layout, dy, gradients.shared, d_shared, context);

  // d_gate = dy · E(x), and dx = E′(gate · dy)
  combine_gate_gradient<Scalar>(plan, pass.expert_outputs, dy, d_gates, context);
  dispatch(plan, dy, d_outputs, context, pass.gates);
  exchange.send_to_experts(d_outputs, d_results, context);
  experts_backward(exchange.own(weights.experts), pass.experts, pass.expert_inputs, exchange.offsets(),
                   d_results, exchange.own(gradients.experts), d_inputs, context);
  exchange.send_to_tokens(d_inputs, d_slots, context);
  combine(plan, d_slots, dx, context);
  for (Index row = 0; row < d_shared.rows; ++row)
    kernels::add_row(context.isa(), d_shared.row(row), dx.row(row), dx.cols);

  // The gates and both losses add to the scores' gradient, and the router adds to dx.
  const auto d_router = RouterGradient<Real>::zeros(pass.router, scratch);
  gates_backward(pass.router.scores(), plan, routing.renormalize, d_gates, d_router.d_scores,
                 routing.gate_scale);
  balance_loss_backward(pass.routing, pass.layout, loss_weight * routing.balance_weight, d_router, context);
  z_loss_backward(pass.routing, pass.router, loss_weight * routing.z_weight, d_router);
  router_backward(weights.router, pass.router, pass.layout, d_router, gradients.router, dx, context);
}

SWITCHYARD_COMPILED_FOR_TOKENS(switch_forward);
SWITCHYARD_COMPILED_FOR_TOKENS(switch_backward);

}  // namespace switchyard
