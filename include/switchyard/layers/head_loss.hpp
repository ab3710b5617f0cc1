// The head and its cross-entropy in one, for a few tokens at a time. With a large vocabulary, the logits of
// all tokens would take more memory than the rest of a pass.
#pragma once

#include <numeric>

#include <switchyard/kernels/grouped_products.hpp>
#include <switchyard/layers/cross_entropy.hpp>

namespace switchyard {

inline constexpr Index most_logits_at_once = Index{1} << 24;

/// Where the gradient of weight · the mean cross-entropy goes.
template <class Scalar>
struct HeadGradient {
  double weight;
  Tensor& d_head;               ///< Is added to.
  MatrixView<Scalar> d_states;  ///< Is written.
};

/// The cross-entropy of states · headᵀ, over the whole batch where other members hold part of it. Rows with
/// an ignored label are not multiplied at all. About `most_logits` are held at once.
template <ActivationScalar Scalar>
CrossEntropy head_loss(const Tensor& head, In<Scalar> states, std::span<const Token> labels, Context& context,
                       const HeadGradient<Scalar>* gradient = nullptr,
                       Index most_logits = most_logits_at_once) {
  using Real = RealOf<Scalar>;
  detail::require_labels(labels, {states.rows, head.rows()});
  const Index all_labels = context.group().total(count_labels(labels));
  const auto scale = static_cast<Real>(
      gradient != nullptr ? gradient->weight / as_double(std::max<Index>(all_labels, 1)) : 0);
  if (gradient != nullptr) fill(gradient->d_states, Scalar(0));

  const Index room = std::min(states.rows, ceil_div(most_logits, head.rows()));
  Scratch scratch = context.scratch();
  auto* sources = scratch.array<Index>(room);
  auto* losses = scratch.array<Real>(room);
  const auto x = scratch.matrix<Scalar>(room, states.cols);
  const auto dx = scratch.matrix<Scalar>(gradient != nullptr ? room : 0, states.cols);
  const auto logits = scratch.matrix<Real>(room, head.rows());
  double sum = 0;
  for (Index next = 0; next < states.rows;) {
    Range rows;
    for (; next < states.rows && rows.end < room; ++next) {
      if (labels.data()[next] == ignored_label) continue;
      sources[rows.end] = next;
      std::copy_n(states.row(next), x.cols, x.row(rows.end++));
    }
    kernels::linear_forward(head, x.slice(rows), logits.slice(rows), context);
    context.for_each_row(rows.end, logits.cols, [&](Index i) {
      Real* h = logits.row(i);
      losses[i] = detail::cross_entropy_row(context.isa(), h, labels.data()[sources[i]], logits.cols,
                                            gradient != nullptr ? h : nullptr, scale);
    });
    sum = std::accumulate(losses, losses + rows.end, sum);
    if (gradient == nullptr) continue;
    kernels::linear_backward(head, x.slice(rows), logits.slice(rows), gradient->d_head, dx.slice(rows),
                             context);
    for (Index i = 0; i < rows.end; ++i) std::copy_n(dx.row(i), dx.cols, gradient->d_states.row(sources[i]));
  }
  return {context.group().total(sum), all_labels};
}

}  // namespace switchyard
