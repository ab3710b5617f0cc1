// Routing's first step: each token's logits become its scores for the experts, softmax(h) or sigmoid(h).
#pragma once

#include <algorithm>
#include <cmath>

#include <switchyard/core/context.hpp>
#include <switchyard/core/token_layout.hpp>
#include <switchyard/kernels/rows/softmax.hpp>
#include <switchyard/kernels/rows/sums.hpp>
#include <switchyard/routing/options.hpp>

namespace switchyard {

/// Padding rows are zero throughout.
template <class Real>
struct RouterPass {
  Matrix<Real> input;          ///< [rows, d_model], with jitter. The caller's tokens are left alone.
  Matrix<Real> logits;         ///< [rows, experts]
  Matrix<Real> probabilities;  ///< [rows, experts] The scores over their sum.
  Matrix<Real> sigmoids;       ///< [rows, experts], where they are the scores.
  List<Real> logsumexp;        ///< [rows]
  Index first_row = 0;         ///< Of the call, where these are only some of its rows.
  double jitter = 0;
  RandomStream random;
  bool in_bfloat16 = false;
  Scoring scoring = Scoring::softmax;

  /// Leaves no row, so that a backward pass is refused. The memory stays.
  void forget() {
    for (Matrix<Real>* matrix : {&input, &logits, &probabilities, &sigmoids}) matrix->reuse_as(0, 0);
    logsumexp.clear();
  }

  /// What choices and gates are made from.
  [[nodiscard]] MatrixView<const Real> scores() const {
    return scoring == Scoring::softmax ? probabilities.view() : sigmoids.view();
  }
};

namespace detail {

template <class Real>
void round_to_bfloat16(Real* values, Index size) {
  for (Index i = 0; i < size; ++i) values[i] = static_cast<float>(bfloat16(static_cast<float>(values[i])));
}

/// s = sigmoid(h), and p = s / Σ s. As softmax(ln s), p is right even where every s underflows.
template <class Real>
void sigmoid_row(InstructionSet isa, const Real* h, Real* s, Real* p, Index experts) {
  for (Index e = 0; e < experts; ++e) {
    p[e] = std::min<Real>(h[e], 0) - std::log1p(std::exp(-std::abs(h[e])));
    s[e] = std::exp(p[e]);
  }
  kernels::softmax_row(isa, p, p, experts);
}

}  // namespace detail

/// The scores and logsumexp of `pass.logits`, after adding any bias to them.
template <class Real>
void score_experts(RouterPass<Real>& pass, const TokenLayout& layout, Context& context,
                   const Real* bias = nullptr) {
  const Index experts = pass.logits.cols();
  const Index rows = pass.logits.rows();
  const MatrixView<Real> probabilities = pass.probabilities.reuse_as(rows, experts);
  const bool is_sigmoid = pass.scoring == Scoring::sigmoid;
  fill(pass.sigmoids.reuse_as(is_sigmoid ? rows : 0, experts), 0);
  pass.logsumexp.reset(rows);
  context.for_each_row(rows, 8 * experts, [&](Index row) {
    Real* h = pass.logits.row(row);
    const Index token = pass.first_row + row;
    if (!layout.is_real(token)) {
      std::fill_n(h, experts, Real{0});
      return fill(probabilities.slice({row, row + 1}), 0);
    }
    if (bias != nullptr) kernels::add_row(context.isa(), bias, h, experts);
    if (pass.in_bfloat16) detail::round_to_bfloat16(h, experts);
    if (!std::all_of(h, h + experts, is_finite)) {
      const Index sequence = layout.sequence_of(token);
      throw NotFinite(concat(
          "router: the logits of token ", token - layout.rows_of(sequence).begin, " of sequence ", sequence,
          " are not finite: that token or the router's weights hold a NaN, an infinity or a huge value"));
    }
    pass.logsumexp[row] = kernels::softmax_row(context.isa(), h, probabilities.row(row), experts);
    if (is_sigmoid)
      detail::sigmoid_row(context.isa(), h, pass.sigmoids.row(row), probabilities.row(row), experts);
    if (pass.in_bfloat16)
      detail::round_to_bfloat16(is_sigmoid ? pass.sigmoids.row(row) : probabilities.row(row), experts);
  });
}

/// What the gates and the losses add their gradients to, on the way back to the router.
template <class Real>
struct RouterGradient {
  MatrixView<Real> d_probabilities;             ///< [rows, experts]
  Real* d_logsumexp;                            ///< [rows]
  MatrixView<Real> d_scores = d_probabilities;  ///< A matrix of its own for sigmoids.

  static RouterGradient zeros(const RouterPass<Real>& pass, Scratch& scratch) {
    const auto matrix = [&] {
      const auto made = scratch.matrix<Real>(pass.logits.rows(), pass.logits.cols());
      fill(made, 0);
      return made;
    };
    RouterGradient d{matrix(), scratch.array<Real>(pass.logits.rows())};
    std::fill_n(d.d_logsumexp, pass.logits.rows(), Real{0});
    if (pass.scoring == Scoring::sigmoid) d.d_scores = matrix();
    return d;
  }
};

/// Leaves the logits' gradient in `d.d_probabilities`.
template <class Real>
void score_backward(const RouterPass<Real>& pass, const RouterGradient<Real>& d, Context& context) {
  require_shape(d.d_probabilities.shape(), pass.logits.shape(), "router", "d_probabilities");
  const Index experts = pass.logits.cols();
  context.for_each_row(pass.logits.rows(), 4 * experts, [&](Index row) {
    Real* dh = d.d_probabilities.row(row);
    const bool is_sigmoid = pass.scoring == Scoring::sigmoid;
    kernels::softmax_backward_row(context.isa(), pass.probabilities.row(row), dh, experts,
                                  is_sigmoid ? 0 : d.d_logsumexp[row]);
    // For sigmoids that was the gradient of ln s, whose slope is 1 − s. That of logsumexp is softmax(h).
    for (Index e = 0; is_sigmoid && e < experts; ++e) {
      const Real s = pass.sigmoids(row, e);
      dh[e] = (dh[e] + d.d_scores(row, e) * s) * (1 - s) +
              d.d_logsumexp[row] * std::exp(pass.logits(row, e) - pass.logsumexp[row]);
    }
    if (pass.in_bfloat16) detail::round_to_bfloat16(dh, experts);
  });
}

}  // namespace switchyard
