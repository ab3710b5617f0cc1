// Routing's second step: each token selects its best experts, whether or not they will have room for it.
#pragma once

#include <algorithm>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/core/context.hpp>
#include <switchyard/core/token_layout.hpp>
#include <switchyard/kernels/rows/largest.hpp>
#include <switchyard/kernels/rows/softmax.hpp>
#include <switchyard/kernels/rows/sums.hpp>
#include <switchyard/routing/options.hpp>

namespace switchyard {

/// In place of an expert's number: for padding, and for a choice that is dropped.
inline constexpr Index no_expert = -1;

/// The experts that each token may try, best first, and their scores. The later steps need no other score.
struct Shortlists {
  Index width = 0;      ///< The number of experts.
  Index length = 1;     ///< top_k, and one more for each round of rerouting.
  List<Index> experts;  ///< [rows, length] A list ends in no_expert where only hidden experts are left.
  List<double> scores;  ///< [rows, length]

  void reset(Index rows, Index all_experts, const RoutingOptions& options) {
    options.validate(all_experts);
    width = all_experts;
    length = options.top_k + std::min(options.reroute_rounds, all_experts - 1);
    experts.reset(checked_product(rows, length), no_expert);
    scores.reset(experts.size());
  }

  [[nodiscard]] Index expert(Index row, Index rank) const { return experts[row * length + rank]; }

  // They stand in for the matrix of all scores, as far as their own experts go.
  [[nodiscard]] Shape shape() const { return {experts.size() / length, width}; }
  double operator()(Index row, Index expert) const {
    Index place = row * length;
    while (experts[place] != expert) ++place;
    return scores[place];
  }
};

namespace detail {

/// Puts the experts outside a token's best groups below all others. A group counts as its two best experts.
/// `of_group` and `ranked` have room for a number for each group.
template <class Real>
void hide_other_groups(Real* merits, Index experts, const RoutingOptions& options, Real* of_group,
                       Index* ranked) {
  const Index size = experts / options.expert_groups;
  for (Index g = 0; g < options.expert_groups; ++g) {
    const Real* members = merits + g * size;
    Index best[2]{};
    kernels::find_largest(members, size, best, std::min<Index>(size, 2));
    of_group[g] = members[best[0]] + (size > 1 ? members[best[1]] : 0);
  }
  kernels::find_largest(of_group, options.expert_groups, ranked, options.expert_groups);
  for (Index rank = options.top_groups; rank < options.expert_groups; ++rank)
    std::fill_n(merits + ranked[rank] * size, size, kernels::hidden_score<Real>);
}

/// What a token's gates are divided by. The floor is for scores that have all underflowed.
template <class Real>
Real gate_divisor(const auto& scores, Index row, const Index* wanted, Index top_k, bool renormalize) {
  if (!renormalize) return 1;
  Real sum = 0;
  for (Index rank = 0; rank < top_k; ++rank) sum += static_cast<Real>(scores(row, wanted[rank]));
  return std::max(sum, static_cast<Real>(2e-19));
}

/// [rows, experts], by which each token ranks the experts: score + bias, within its best groups. With neither
/// bias nor groups it is the logits, which rank alike and stay distinct where scores underflow.
template <class Real>
MatrixView<const Real> expert_merits(In<Real> logits, In<Real> scores, const Tensor& selection_bias,
                                     const RoutingOptions& options, Scratch& scratch, Context& context) {
  require(selection_bias.exists() == options.selection_bias, "routing",
          "the option selection_bias and its tensor go together");
  const Real* bias = kernels::read_vector<Real>(context.isa(), selection_bias, logits.cols, scratch,
                                                "routing", "a selection bias");
  require(bias == nullptr || std::all_of(bias, bias + logits.cols, is_finite), "routing",
          "the selection bias is not finite");
  const bool has_limit = options.top_groups < options.expert_groups;
  if (bias == nullptr && !has_limit) return logits;
  const auto merits = scratch.matrix<Real>(scores.rows, scores.cols);
  const auto of_groups = scratch.matrix<Real>(scores.rows, options.expert_groups);
  const auto ranked = scratch.matrix<Index>(scores.rows, options.expert_groups);
  context.for_each_row(merits.rows, 8 * merits.cols, [&](Index row) {
    std::copy_n(scores.row(row), merits.cols, merits.row(row));
    if (bias != nullptr) kernels::add_row(context.isa(), bias, merits.row(row), merits.cols);
    if (has_limit)
      hide_other_groups(merits.row(row), merits.cols, options, of_groups.row(row), ranked.row(row));
  });
  return merits;
}

}  // namespace detail

/// Fills the lists of the real tokens from `first_row` on, for which there are `logits` and `scores`.
template <class Real>
void select_experts(In<Real> logits, In<Real> scores, const Tensor& selection_bias, const TokenLayout& layout,
                    Index first_row, const RoutingOptions& options, Shortlists& lists, Context& context) {
  Scratch scratch = context.scratch();
  const auto merits = detail::expert_merits<Real>(logits, scores, selection_bias, options, scratch, context);
  context.for_each_row(merits.rows, 2 * merits.cols + 32 * lists.length, [&](Index i) {
    if (!layout.is_real(first_row + i)) return;
    const Index first = (first_row + i) * lists.length;
    kernels::find_largest(merits.row(i), merits.cols, &lists.experts[first], lists.length);
    for (Index rank = 0; rank < lists.length; ++rank) {
      Index& expert = lists.experts[first + rank];
      lists.scores[first + rank] = scores(i, expert);
      if (rank >= options.top_k && merits(i, expert) <= kernels::hidden_score<Real>) expert = no_expert;
    }
  });
}

}  // namespace switchyard
