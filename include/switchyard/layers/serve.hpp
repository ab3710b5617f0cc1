// From a routing plan to y = Σ gate · E(x), in the two ways that a Switch layer has: with each slot's values
// in a row of their own, or streamed through the experts. Both give the same result, bit for bit.
#pragma once

#include <algorithm>
#include <span>

#include <switchyard/core/token_layout.hpp>
#include <switchyard/layers/expert_stream.hpp>
#include <switchyard/routing/dispatch.hpp>
#include <switchyard/routing/exchange.hpp>
#include <switchyard/routing/route.hpp>

namespace switchyard {

/// The part of a SwitchPass that is about the routed experts.
template <class Scalar>
struct ServedTokens : RoutedTokens<Scalar> {
  TokenLayout layout;
  ExpertExchange exchange;
  Matrix<Scalar> expert_inputs;   ///< [rows of this process's experts, d_model]
  Matrix<Scalar> expert_outputs;  ///< [slots, d_model], before the gates
  ExpertsPass<Scalar> experts;

  /// A slot's dropout is drawn by token and expert, and so does not depend on the slot that a token gets.
  [[nodiscard]] RandomStream stream_of(Index slot, RandomStream site) const {
    const RoutingPlan& plan = this->plan;
    const Index choice = plan.choice_in_slot[slot];
    return choice == RoutingPlan::none ? site
                                       : layout.stream_of(choice / plan.top_k, site).at(plan.expert[choice]);
  }
};

namespace detail {

/// Dispatch, experts, combine. The rows can travel to other processes, and stay for the backward pass.
template <class Scalar>
void serve_in_slots(std::span<const FeedForwardWeights> experts, const ExpertOptions& options,
                    RandomStream site, In<Scalar> x, Out<Scalar> y, ServedTokens<Scalar>& pass,
                    Context& context) {
  const RoutingPlan& plan = pass.plan;
  const ExpertExchange& exchange = pass.exchange;
  Scratch scratch = context.scratch();
  const auto inputs = pass.expert_inputs.reuse_as(exchange.rows(), x.cols, exchange.most_rows());
  const auto outputs = pass.expert_outputs.reuse_as(plan.slots(), x.cols, plan.most_slots());
  const auto slots = exchange.slots_for(inputs, scratch);
  const auto results = exchange.rows_for(outputs, scratch);
  const auto streams = scratch.matrix<RandomStream>(exchange.rows(), 1, exchange.most_rows());
  if (options.dropout > 0) {
    const MatrixView<RandomStream> by_slot = exchange.slots_for(streams, scratch);
    for (Index slot = 0; slot < plan.slots(); ++slot) by_slot(slot, 0) = pass.stream_of(slot, site);
    exchange.send_to_experts(by_slot, streams, context);
  }

  dispatch(plan, x, slots, context);
  exchange.send_to_experts(slots, inputs, context);
  experts_forward(experts, options, inputs, exchange.offsets(), results, pass.experts, context,
                  [&](Index row) { return streams(row, 0); });
  exchange.send_to_tokens(results, outputs, context);
  combine(plan, outputs, y, context, pass.gates);
}

/// With one choice for each token, a result goes straight to its row of `y`. With more, it waits for the
/// token's others, so that they are summed in a fixed order. The tokens then come in waves, which bounds the
/// memory for that.
template <class Scalar>
void serve_streaming(std::span<const FeedForwardWeights> experts, const ExpertOptions& options,
                     RandomStream site, In<Scalar> x, Out<Scalar> y, const ServedTokens<Scalar>& pass,
                     Context& context) {
  constexpr Index waiting_values = Index{4} << 20;  // for each thread
  const RoutingPlan& plan = pass.plan;
  const Index k = plan.top_k;
  const Index wave =
      k == 1 ? x.rows : std::min(x.rows, ceil_div(context.threads() * waiting_values, k * x.cols));
  Scratch scratch = context.scratch();
  const auto waiting = scratch.matrix<Scalar>(k == 1 ? 0 : wave * k, x.cols);
  auto* slots = scratch.array<Range>(plan.experts());
  auto* slots_before = scratch.array<Index>(plan.experts());  // of a wave's experts, and so in `waiting`

  const auto waiting_rows = [&](Index expert, Range own) {
    const Index first = slots_before[expert] + own.begin - slots[expert].begin;
    return waiting.slice({first, first + own.size()});
  };
  const auto waiting_for = [&](Index choice) {
    return waiting_rows(plan.expert[choice], {plan.slot[choice], plan.slot[choice] + 1}).data;
  };
  const auto deliver = [&](Index slot, const Scalar* result) {
    const Index token = plan.choice_in_slot[slot];
    if (slot + 2 < plan.slots()) kernels::prefetch_row(y, plan.choice_in_slot[slot + 2]);
    kernels::scale_row(context.isa(), result, gate_of<Scalar>(pass.gates, token), y.row(token), y.cols);
  };
  using Traffic = ExpertTraffic<Scalar>;

  for (Index first = 0; first < x.rows; first += wave) {
    const Range tokens = run_from(first, wave, x.rows);
    // An expert's slots are in the order of their tokens.
    const auto first_slot = [&, choices = plan.choice_in_slot.data()](Index expert, Index token) {
      return std::lower_bound(choices + plan.offsets[expert], choices + plan.offsets[expert + 1], token * k) -
             choices;
    };
    for (Index e = 0, count = 0; e < plan.experts(); ++e) {
      slots[e] = {first_slot(e, tokens.begin), first_slot(e, tokens.end)};
      slots_before[e] = std::exchange(count, count + slots[e].size());
    }
    stream_experts<Scalar>(experts, options,
                           {.tokens = x.slice(tokens),
                            .rows_of = [&](Index e) { return slots[e]; },
                            .token_of = [&](Index slot) { return plan.choice_in_slot[slot] / k - first; },
                            .repeats_tokens = k > 1,
                            .results_of = k > 1 ? waiting_rows : decltype(Traffic::results_of)(),
                            .deliver = k == 1 ? deliver : decltype(Traffic::deliver)(),
                            .stream_of = [&](Index slot) { return pass.stream_of(slot, site); }},
                           context);
    context.for_each_row(tokens.size(), k == 1 ? 1 : k * x.cols, [&](Index i) {
      const bool is_delivered = k == 1 && plan.slot[first + i] != RoutingPlan::none;
      if (!is_delivered) combine_row<Scalar>(plan, first + i, waiting_for, pass.gates, y, context.isa());
    });
  }
}

}  // namespace detail
}  // namespace switchyard
