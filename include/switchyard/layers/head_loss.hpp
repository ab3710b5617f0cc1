// The head and its cross-entropy in one, for a few tokens at a time. With a large vocabulary, the logits of
// all tokens would take more memory than the rest of a pass.
#pragma once

#include <algorithm>
#include <numeric>
#include <optional>

#include <switchyard/kernels/grouped_products.hpp>
#include <switchyard/layers/cross_entropy.hpp>

namespace switchyard {

/// 576 rows repay reading the head again, and a small head's logits then stay in the cache.
inline Index logits_at_once(Index vocabulary) {
  return std::clamp(576 * vocabulary, Index{1} << 19, Index{1} << 24);
}

/// A teacher's probabilities p = softmax(states · headᵀ), with a row for each label. The target of the
/// cross-entropy becomes (1 − share) · the label + share · p.
template <class Scalar>
struct SoftLabels {
  const Tensor& head;
  MatrixView<const Scalar> states;
  double share;
};

/// Where the gradient of weight · the mean cross-entropy goes.
template <class Scalar>
struct HeadGradient {
  double weight;
  Tensor& d_head;               ///< Is added to.
  MatrixView<Scalar> d_states;  ///< Is written.
  const SoftLabels<Scalar>* soft = nullptr;
};

namespace detail {

/// With the mixed target q, returns logsumexp(h) − q·h. `h` becomes scale · (softmax(h) − q), and `taught`,
/// which holds the teacher's logits, is used up.
template <class Real>
Real soft_cross_entropy_row(InstructionSet isa, Real* h, Token label, Real* taught, Real share, Index size,
                            Real scale) {
  Real* q = taught;
  kernels::softmax_row(isa, q, q, size);
  kernels::scale_row(isa, q, share, q, size);
  q[label] += 1 - share;
  const Real expected = kernels::dot_rows(isa, q, h, size);
  const Real loss = kernels::softmax_row(isa, h, h, size) - expected;
  kernels::scale_row(isa, q, -1, h, size, kernels::Write::add);
  kernels::scale_row(isa, h, scale, h, size);
  return loss;
}

}  // namespace detail

/// The cross-entropy of states · headᵀ, over the whole batch where other members hold part of it. Rows with
/// an ignored label are not multiplied at all. About `most_logits` are held at once.
template <ActivationScalar Scalar>
CrossEntropy head_loss(const Tensor& head, In<Scalar> states, std::span<const Token> labels, Context& context,
                       const HeadGradient<Scalar>* gradient = nullptr,
                       std::optional<Index> most_logits = {}) {
  using Real = RealOf<Scalar>;
  detail::require_labels(labels, {states.rows, head.rows()});
  const Index all_labels = context.group().total(count_labels(labels));
  const auto scale = static_cast<Real>(
      gradient != nullptr ? gradient->weight / as_double(std::max<Index>(all_labels, 1)) : 0);
  if (gradient != nullptr) fill(gradient->d_states, Scalar(0));

  const SoftLabels<Scalar>* soft = gradient != nullptr ? gradient->soft : nullptr;
  if (soft != nullptr)
    require_shape({soft->states.rows, soft->head.rows()}, {states.rows, head.rows()}, "distillation",
                  "the teacher's logits");

  const Index room =
      std::min(states.rows, ceil_div(most_logits.value_or(logits_at_once(head.rows())), head.rows()));
  Scratch scratch = context.scratch();
  auto* sources = scratch.array<Index>(room);
  auto* losses = scratch.array<Real>(room);
  const auto x = scratch.matrix<Scalar>(room, states.cols);
  const auto teacher_x =
      scratch.matrix<Scalar>(soft != nullptr ? room : 0, soft != nullptr ? soft->states.cols : 0);
  const auto taught = scratch.matrix<Real>(teacher_x.rows, head.rows());
  const auto dx = scratch.matrix<Scalar>(gradient != nullptr ? room : 0, states.cols);
  // With a vocabulary of a power of two, all rows would start in one cache set.
  const auto logits = scratch.matrix<Real>(room, head.rows() + 16).block({0, room}, {0, head.rows()});
  double sum = 0;
  for (Index next = 0; next < states.rows;) {
    Range rows;
    for (; next < states.rows && rows.end < room; ++next) {
      if (labels.data()[next] == ignored_label) continue;
      sources[rows.end] = next;
      if (soft != nullptr) std::copy_n(soft->states.row(next), teacher_x.cols, teacher_x.row(rows.end));
      std::copy_n(states.row(next), x.cols, x.row(rows.end++));
    }
    kernels::linear_forward(head, x.slice(rows), logits.slice(rows), context);
    if (soft != nullptr)
      kernels::linear_forward(soft->head, teacher_x.slice(rows), taught.slice(rows), context);
    context.for_each_row(rows.end, logits.cols, [&](Index i) {
      Real* h = logits.row(i);
      const Token label = labels.data()[sources[i]];
      losses[i] = soft != nullptr
                      ? detail::soft_cross_entropy_row(context.isa(), h, label, taught.row(i),
                                                       static_cast<Real>(soft->share), logits.cols, scale)
                      : detail::cross_entropy_row(context.isa(), h, label, logits.cols,
                                                  gradient != nullptr ? h : nullptr, scale);
    });
    sum = std::accumulate(losses, losses + rows.end, sum);
    if (gradient == nullptr) continue;
    kernels::linear_backward(head, x.slice(rows), logits.slice(rows), gradient->d_head, dx.slice(rows),
                             context);
    for (Index i = 0; i < rows.end; ++i) std::copy_n(dx.row(i), dx.cols, gradient->d_states.row(sources[i]));
  }
  if (soft != nullptr) soft->head.require_unchanged();
  return {context.group().total(sum), all_labels};
}

SWITCHYARD_COMPILED_FOR_TOKENS(head_loss);

}  // namespace switchyard
