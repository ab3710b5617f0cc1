// All of routing: score, select, assign slots, and gates.
#pragma once

#include <cstdint>

#include <switchyard/routing/gates.hpp>
#include <switchyard/routing/plan.hpp>
#include <switchyard/routing/router.hpp>
#include <switchyard/routing/statistics.hpp>

namespace switchyard {

template <class Scalar>
struct RoutedTokens {
  RouterPass<RealOf<Scalar>> router;  ///< Empty unless the activations are kept.
  RoutingPlan plan;
  List<Scalar> gates;
  RoutingStatistics routing;
};

/// The rows of the result that the caller will read. Generation reads only each sequence's last. The others
/// still take their slots and count in the statistics, but go to no routed expert, so their results are
/// wrong.
enum class WantedRows : std::uint8_t { all, last };

/// Only the backward pass needs every token's score for every expert. Otherwise the tokens are scored in
/// waves, and each leaves just its shortlist.
template <ActivationScalar Scalar>
void route_tokens(const RouterWeights& weights, const RoutingOptions& options, In<Scalar> x,
                  const TokenLayout& layout, const Mode& mode, Keep keep, RoutedTokens<Scalar>& out,
                  Context& context, WantedRows wanted = WantedRows::all) {
  using Real = RealOf<Scalar>;
  constexpr Index scores_per_thread = Index{1} << 18;
  const Index experts = weights.weight.rows();
  RouterPass<Real>& router = out.router;
  Shortlists& lists = out.plan.shortlists;
  lists.reset(x.rows, experts, options);
  const Index wave =
      keep == Keep::activations ? x.rows : ceil_div(context.threads() * scores_per_thread, experts);
  Index first = 0;
  do {
    router_forward<Scalar>(weights, x, layout, options.jitter, mode, router, context, options.bfloat16_router,
                           keep, options.scoring, run_from(first, wave, x.rows));
    select_experts<Real>(router.logits, router.scores(), weights.selection_bias, layout, first, options,
                         lists, context);
    detail::measure_scores(router, lists, out.routing, context.isa());
  } while ((first += wave) < x.rows);
  if (keep == Keep::results) router.forget();

  assign_slots<Real>(layout, options, options.capacity_in(mode), out.plan, context);
  detail::measure_choices(out.plan, options.group, out.routing, context);
  for (Index s = 0; s < layout.sequences() && wanted == WantedRows::last; ++s)
    out.plan.withdraw({layout.rows_of(s).begin, layout.rows_of(s).end - 1});
  detail::lay_out_slots(out.plan, options.fixed_shape, context);
  gates_forward(lists, out.plan, options.renormalize, out.gates, options.gate_scale);
}

}  // namespace switchyard
