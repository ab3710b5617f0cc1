// The mean cross-entropy of logits [rows, vocabulary] against labels.
#pragma once

#include <algorithm>
#include <span>

#include <switchyard/core/context.hpp>
#include <switchyard/kernels/rows/softmax.hpp>
#include <switchyard/layers/embedding.hpp>

namespace switchyard {

/// A label that is left out of the mean.
inline constexpr Token ignored_label = -100;

inline Index count_labels(std::span<const Token> labels) {
  return std::ssize(labels) - std::ranges::count(labels, ignored_label);
}

struct CrossEntropy {
  double sum = 0;  ///< In nats.
  Index labels = 0;

  [[nodiscard]] double mean() const { return labels == 0 ? 0 : sum / static_cast<double>(labels); }
  CrossEntropy& operator+=(const CrossEntropy& other) {
    sum += other.sum;
    labels += other.labels;
    return *this;
  }
};

namespace detail {

inline void require_labels(std::span<const Token> labels, Shape logits) {
  require(std::ssize(labels) == logits.rows, "cross_entropy", "expected ", logits.rows, " labels, got ",
          labels.size());
  for (const Token label : labels) {
    require(label == ignored_label || (label >= 0 && label < logits.cols), "cross_entropy", "label ", label,
            " is outside the vocabulary of ", logits.cols);
  }
}

/// Returns logsumexp(h) − h[label]. Where `d` is set, which may be `h`, it gets scale · (softmax(h) −
/// onehot).
template <class Real>
Real cross_entropy_row(InstructionSet isa, const Real* h, Token label, Index size, Real* d = nullptr,
                       Real scale = 1) {
  const Real chosen = h[label];
  const Real loss = kernels::softmax_row(isa, h, d, size) - chosen;
  if (d == nullptr) return loss;
  d[label] -= 1;
  kernels::scale_row(isa, d, scale, d, size);
  return loss;
}

}  // namespace detail

/// Σ logsumexp(logits) − logits[label], over the whole batch where other members hold part of it.
template <class Real>
CrossEntropy cross_entropy(In<Real> logits, std::span<const Token> labels, Context& context) {
  detail::require_labels(labels, logits.shape());
  Scratch scratch = context.scratch();
  auto* losses = scratch.array<Real>(logits.rows);
  context.for_each_row(logits.rows, logits.cols, [&](Index row) {
    const Token label = labels.data()[row];
    if (label == ignored_label) return;
    losses[row] = detail::cross_entropy_row(context.isa(), logits.row(row), label, logits.cols);
  });
  CrossEntropy own;
  for (Index row = 0; row < logits.rows; ++row) {
    if (labels.data()[row] != ignored_label) own += {losses[row], 1};
  }
  return {context.group().total(own.sum), context.group().total(own.labels)};
}

/// d_logits = weight · (softmax(logits) − onehot(label)) / loss.labels, and zero where the label is ignored.
template <class Real>
void cross_entropy_backward(In<Real> logits, std::span<const Token> labels, const CrossEntropy& loss,
                            double weight, MatrixView<Real> d_logits, Context& context) {
  detail::require_labels(labels, logits.shape());
  require_shape(d_logits.shape(), logits.shape(), "cross_entropy", "d_logits");
  const auto scale = static_cast<Real>(weight / static_cast<double>(std::max<Index>(loss.labels, 1)));
  context.for_each_row(logits.rows, logits.cols, [&](Index row) {
    const Token label = labels.data()[row];
    if (label == ignored_label) return fill(d_logits.slice({row, row + 1}), 0);
    detail::cross_entropy_row(context.isa(), logits.row(row), label, logits.cols, d_logits.row(row), scale);
  });
}

SWITCHYARD_COMPILED(cross_entropy<float>);
SWITCHYARD_COMPILED(cross_entropy_backward<float>);

}  // namespace switchyard
