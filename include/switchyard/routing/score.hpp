// Routing's first step: each token's logits become its scores for the experts, p = softmax(h).
#pragma once

#include <algorithm>

#include <switchyard/core/context.hpp>
#include <switchyard/core/token_layout.hpp>
#include <switchyard/kernels/rows/softmax.hpp>
#include <switchyard/kernels/rows/sums.hpp>

namespace switchyard {

/// Padding rows are zero throughout.
template <class Real>
struct RouterPass {
  Matrix<Real> input;          ///< [rows, d_model], with jitter. The caller's tokens are left alone.
  Matrix<Real> logits;         ///< [rows, experts]
  Matrix<Real> probabilities;  ///< [rows, experts]
  List<Real> logsumexp;        ///< [rows]
  double jitter = 0;
  RandomStream random;
  bool in_bfloat16 = false;
};

namespace detail {

template <class Real>
void round_to_bfloat16(Real* values, Index size) {
  for (Index i = 0; i < size; ++i) values[i] = static_cast<float>(bfloat16(static_cast<float>(values[i])));
}

}  // namespace detail

/// The probabilities and logsumexp of `pass.logits`, after adding any bias to them.
template <class Real>
void score_experts(RouterPass<Real>& pass, const TokenLayout& layout, Context& context,
                   const Real* bias = nullptr) {
  const Index experts = pass.logits.cols();
  const MatrixView<Real> probabilities = pass.probabilities.reuse_as(layout.rows(), experts);
  pass.logsumexp.reset(layout.rows());
  context.for_each_row(layout.rows(), 8 * experts, [&](Index row) {
    Real* h = pass.logits.row(row);
    if (!layout.is_real(row)) {
      std::fill_n(h, experts, Real{0});
      return fill(probabilities.slice({row, row + 1}), 0);
    }
    if (bias != nullptr) kernels::add_row(context.isa(), bias, h, experts);
    if (pass.in_bfloat16) detail::round_to_bfloat16(h, experts);
    if (!std::all_of(h, h + experts, is_finite)) {
      const Index sequence = layout.sequence_of(row);
      throw NotFinite(concat(
          "router: the logits of token ", row - layout.rows_of(sequence).begin, " of sequence ", sequence,
          " are not finite: that token or the router's weights hold a NaN, an infinity or a huge value"));
    }
    pass.logsumexp[row] = kernels::softmax_row(context.isa(), h, probabilities.row(row), experts);
    if (pass.in_bfloat16) detail::round_to_bfloat16(probabilities.row(row), experts);
  });
}

}  // namespace switchyard
