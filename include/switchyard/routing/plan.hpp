// The routing plan: which expert serves each token, and in which row of the experts' input.
#pragma once

#include <algorithm>

#include <switchyard/routing/select.hpp>
#include <switchyard/routing/slots.hpp>

namespace switchyard {

/// The assignment, with its slots laid out as rows: first all of expert 0, then those of expert 1, and so on.
struct RoutingPlan : SlotAssignment {
  static constexpr Index none = no_expert;  ///< Also in place of a slot or a choice.

  List<Index> slot;            ///< [choices] Its row among the dispatched rows, or none.
  List<Index> offsets;         ///< [experts + 1] Expert e computes slots offsets[e] to offsets[e + 1].
  List<Index> choice_in_slot;  ///< [slots] None for an empty slot, which only the fixed-shape form has.

  [[nodiscard]] Index rows() const { return expert.size() / top_k; }
  [[nodiscard]] Index experts() const { return load.size(); }
  [[nodiscard]] Index slots() const { return choice_in_slot.size(); }
  /// A bound on slots() that does not move with the router's choices.
  [[nodiscard]] Index most_slots() const { return std::max(slots(), expert.size()); }
};

namespace detail {

/// Sorts the served choices by expert, in token order. In the fixed-shape form, empty slots get rows too.
inline void lay_out_slots(RoutingPlan& plan, bool fixed_shape, Context& context) {
  constexpr double most_fixed_slots = 0x1p28;
  require(!fixed_shape || plan.all_slots < most_fixed_slots, "plan_routing",
          "the fixed-shape form would compute ", plan.all_slots, " slots: lower the capacity");
  const Index least_slots = fixed_shape ? static_cast<Index>(plan.all_slots) / plan.experts() : 0;
  Scratch scratch = context.scratch();
  auto* next = scratch.array<Index>(plan.experts());
  plan.offsets.reset(plan.experts() + 1);
  for (Index e = 0; e < plan.experts(); ++e) {
    next[e] = plan.offsets[e];
    plan.offsets[e + 1] = plan.offsets[e] + std::max(plan.load[e], least_slots);
  }
  plan.choice_in_slot.reserve(plan.expert.size());
  plan.choice_in_slot.reset(plan.offsets.back(), RoutingPlan::none);
  plan.slot.reset(plan.expert.size(), RoutingPlan::none);
  for (Index choice = 0; choice < plan.expert.size(); ++choice) {
    if (plan.expert[choice] == RoutingPlan::none) continue;
    plan.slot[choice] = next[plan.expert[choice]]++;
    plan.choice_in_slot[plan.slot[choice]] = choice;
  }
}

}  // namespace detail

/// Plans one call from finite `logits` and their `scores`, both [rows, experts].
template <class Real>
void plan_routing(In<Real> logits, In<Real> scores, const TokenLayout& layout, const RoutingOptions& options,
                  const Mode& mode, RoutingPlan& plan, Context& context, const Tensor& selection_bias = {}) {
  plan.shortlists.reset(layout.rows(), logits.cols, options);
  require_shape(logits.shape(), {layout.rows(), logits.cols}, "plan_routing", "logits");
  require_shape(scores.shape(), logits.shape(), "plan_routing", "scores");
  select_experts<Real>(logits, scores, selection_bias, layout, 0, options, plan.shortlists, context);
  assign_slots<Real>(layout, options, options.capacity_in(mode), plan, context);
  detail::lay_out_slots(plan, options.fixed_shape, context);
}

}  // namespace switchyard
