// Routing's second step: each token selects its best experts, whether or not they will have room for it.
#pragma once

#include <algorithm>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/core/context.hpp>
#include <switchyard/core/token_layout.hpp>
#include <switchyard/kernels/rows/softmax.hpp>
#include <switchyard/routing/options.hpp>

namespace switchyard {

/// In place of an expert's number: for padding, and for a choice that is dropped.
inline constexpr Index no_expert = -1;

/// The best expert that ranks below `previous`, or the best of all after no_expert. Ties go to the lowest
/// index.
template <class Real>
Index next_choice(const Real* merits, Index experts, Index previous) {
  Index best = no_expert;
  for (Index e = 0; e < experts; ++e) {
    const bool is_below = previous == no_expert || merits[e] < merits[previous] ||
                          (merits[e] == merits[previous] && e > previous);
    if (is_below && (best == no_expert || merits[e] > merits[best])) best = e;
  }
  return best;
}

namespace detail {

/// Puts the experts outside a token's best groups below all others. A group counts as its two best experts.
template <class Real>
void hide_other_groups(Real* merits, Index experts, const RoutingOptions& options, Real* of_group) {
  const Index size = experts / options.expert_groups;
  for (Index g = 0; g < options.expert_groups; ++g) {
    const Real* members = merits + g * size;
    const Index best = next_choice(members, size, no_expert);
    of_group[g] = members[best] + (size > 1 ? members[next_choice(members, size, best)] : 0);
  }
  for (Index rank = 0, g = no_expert; rank < options.expert_groups; ++rank) {
    g = next_choice(of_group, options.expert_groups, g);
    if (rank >= options.top_groups) std::fill_n(merits + g * size, size, kernels::hidden_score<Real>);
  }
}

/// What a token's gates are divided by. The floor is for scores that have all underflowed.
template <class Real>
Real gate_divisor(const Real* scores, const Index* wanted, Index top_k, bool renormalize) {
  if (!renormalize) return 1;
  Real sum = 0;
  for (Index rank = 0; rank < top_k; ++rank) sum += scores[wanted[rank]];
  return std::max(sum, static_cast<Real>(2e-19));
}

}  // namespace detail

/// [rows, experts], by which each token ranks the experts: score + bias, within its best groups. With neither
/// bias nor groups it is the logits, which rank alike and stay distinct where scores underflow.
template <class Real>
MatrixView<const Real> expert_merits(In<Real> logits, In<Real> scores, const Real* selection_bias,
                                     const RoutingOptions& options, Scratch& scratch, Context& context) {
  const bool has_limit = options.top_groups < options.expert_groups;
  if (selection_bias == nullptr && !has_limit) return logits;
  const auto merits = scratch.matrix<Real>(scores.rows, scores.cols);
  const auto of_groups = scratch.matrix<Real>(scores.rows, options.expert_groups);
  context.for_each_row(merits.rows, 8 * merits.cols, [&](Index row) {
    std::copy_n(scores.row(row), merits.cols, merits.row(row));
    if (selection_bias != nullptr)
      kernels::add_row(context.isa(), selection_bias, merits.row(row), merits.cols);
    if (has_limit) detail::hide_other_groups(merits.row(row), merits.cols, options, of_groups.row(row));
  });
  return merits;
}

/// wanted [rows · top_k]: each real token's experts, best first.
template <class Real>
void select_experts(In<Real> merits, const TokenLayout& layout, Index top_k, List<Index>& wanted,
                    Context& context) {
  wanted.reset(checked_product(merits.rows, top_k), no_expert);
  context.for_each_row(merits.rows, 4 * merits.cols * top_k, [&](Index row) {
    Index expert = no_expert;
    for (Index rank = 0; rank < top_k && layout.is_real(row); ++rank)
      expert = wanted[row * top_k + rank] = next_choice(merits.row(row), merits.cols, expert);
  });
}

}  // namespace switchyard
