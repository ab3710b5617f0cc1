// Moves rows from tokens to slots and back. Each direction is the other's backward pass.
#pragma once

#include <algorithm>
#include <span>

#include <switchyard/core/context.hpp>
#include <switchyard/core/matrix.hpp>
#include <switchyard/kernels/rows/sums.hpp>
#include <switchyard/routing/plan.hpp>

namespace switchyard {

/// One gate for each choice of a plan. Empty means that all are 1.
template <class Scalar>
using Gates = std::type_identity_t<std::span<const Scalar>>;

namespace detail {

template <class Scalar>
RealOf<Scalar> gate_of(Gates<Scalar> gates, Index choice) {
  return gates.empty() ? 1 : static_cast<RealOf<Scalar>>(gates.data()[choice]);
}

inline void require_planned(const RoutingPlan& plan, Shape tokens, Shape slots, Index gates,
                            std::string_view operation) {
  require_shape(tokens, {plan.rows(), tokens.cols}, operation, "tokens");
  require_shape(slots, {plan.slots(), tokens.cols}, operation, "slots");
  require(gates == 0 || gates == plan.slot.size(), operation, "expected ", plan.slot.size(), " gates, got ",
          gates);
}

/// tokens[row] = Σ gate · result_of(choice) over its served choices, summed in Real and rounded once.
template <class Scalar>
void combine_row(const RoutingPlan& plan, Index row, FunctionRef<const Scalar*(Index choice)> result_of,
                 Gates<Scalar> gates, MatrixView<Scalar> tokens, InstructionSet isa) {
  constexpr Index run = 1024;
  alignas(cache_line) RealOf<Scalar> sums[run];
  for (Index first = 0; first < tokens.cols; first += run) {
    const Index size = std::min(run, tokens.cols - first);
    std::fill_n(sums, size, 0);
    for (Index choice = row * plan.top_k; choice < (row + 1) * plan.top_k; ++choice) {
      if (plan.slot[choice] == RoutingPlan::none) continue;
      kernels::scale_row(isa, result_of(choice) + first, gate_of<Scalar>(gates, choice), sums, size,
                         kernels::Write::add);
    }
    kernels::scale_row(isa, sums, 1, &tokens(row, first), size);
  }
}

}  // namespace detail

/// slots[s] = gate · tokens[the token in s], and zero for an empty slot.
template <ActivationScalar Scalar>
void dispatch(const RoutingPlan& plan, In<Scalar> tokens, MatrixView<Scalar> slots, Context& context,
              Gates<Scalar> gates = {}) {
  detail::require_planned(plan, tokens.shape(), slots.shape(), std::ssize(gates), "dispatch");
  context.for_each_row(slots.rows, slots.cols, [&](Index slot) {
    const Index choice = plan.choice_in_slot[slot];
    if (choice == RoutingPlan::none) return fill(slots.slice({slot, slot + 1}), Scalar(0));
    kernels::scale_row(context.isa(), tokens.row(choice / plan.top_k), detail::gate_of<Scalar>(gates, choice),
                       slots.row(slot), slots.cols);
  });
}

/// tokens[t] = Σ gate · slots[s] over t's served choices: exactly zero if it overflowed or is padding.
template <ActivationScalar Scalar>
void combine(const RoutingPlan& plan, In<Scalar> slots, MatrixView<Scalar> tokens, Context& context,
             Gates<Scalar> gates = {}) {
  detail::require_planned(plan, tokens.shape(), slots.shape(), std::ssize(gates), "combine");
  context.for_each_row(tokens.rows, plan.top_k * tokens.cols, [&](Index row) {
    detail::combine_row<Scalar>(
        plan, row, [&](Index choice) { return slots.row(plan.slot[choice]); }, gates, tokens, context.isa());
  });
}

/// The gradient of combine()'s gates: d_gates[choice] = dy[its token] · slots[its slot], or 0 if unserved.
template <ActivationScalar Scalar>
void combine_gate_gradient(const RoutingPlan& plan, In<Scalar> slots, In<Scalar> dy, RealOf<Scalar>* d_gates,
                           Context& context) {
  detail::require_planned(plan, dy.shape(), slots.shape(), 0, "combine");
  context.for_each_row(plan.slot.size(), dy.cols, [&](Index choice) {
    const Index slot = plan.slot[choice];
    d_gates[choice] =
        slot == RoutingPlan::none
            ? 0
            : kernels::dot_rows(context.isa(), dy.row(choice / plan.top_k), slots.row(slot), dy.cols);
  });
}

SWITCHYARD_COMPILED_FOR_TOKENS(dispatch);
SWITCHYARD_COMPILED_FOR_TOKENS(combine);
SWITCHYARD_COMPILED_FOR_TOKENS(combine_gate_gradient);

}  // namespace switchyard
