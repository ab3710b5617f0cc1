// Routing's second step: each token selects its best experts, whether or not they will have room for it.
#pragma once

#include <switchyard/core/context.hpp>
#include <switchyard/core/token_layout.hpp>

namespace switchyard {

/// In place of an expert's number: for padding, and for a choice that is dropped.
inline constexpr Index no_expert = -1;

/// The best expert that ranks below `previous`, or the best of all after no_expert. Ties go to the lowest
/// index. Ranking reads the logits, which stay distinct where probabilities underflow.
template <class Real>
Index next_choice(const Real* logits, Index experts, Index previous) {
  Index best = no_expert;
  for (Index e = 0; e < experts; ++e) {
    const bool is_below = previous == no_expert || logits[e] < logits[previous] ||
                          (logits[e] == logits[previous] && e > previous);
    if (is_below && (best == no_expert || logits[e] > logits[best])) best = e;
  }
  return best;
}

/// wanted [rows · top_k]: each real token's experts, best first.
template <class Real>
void select_experts(In<Real> logits, const TokenLayout& layout, Index top_k, List<Index>& wanted,
                    Context& context) {
  wanted.reset(checked_product(logits.rows, top_k), no_expert);
  context.for_each_row(logits.rows, 4 * logits.cols * top_k, [&](Index row) {
    Index expert = no_expert;
    for (Index rank = 0; rank < top_k && layout.is_real(row); ++rank)
      expert = wanted[row * top_k + rank] = next_choice(logits.row(row), logits.cols, expert);
  });
}

}  // namespace switchyard
