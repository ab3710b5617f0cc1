// Distillation: a dense student that learns from a Switch teacher's probabilities as well as from the labels.
#pragma once

#include <memory>
#include <utility>

#include <switchyard/training/trainer.hpp>

namespace switchyard {

/// The teacher's non-expert weights, for a model of `options.dense()`. The networks that replace its experts
/// have no values yet: a Trainer draws them.
inline ModelWeights student_weights(const ModelOptions& options, ModelWeights teacher) {
  for (StackWeights* stack : {&teacher.encoder, &teacher.decoder}) {
    for (BlockWeights& block : stack->blocks) {
      if (!block.is_sparse()) continue;
      block.sparse = {};
      block.dense =
          FeedForwardWeights::declare(options.block.d_model, options.block.d_ff, options.block.activation);
    }
  }
  return teacher;
}

/// The cross-entropy against (1 − teacher_share) · the label + teacher_share · the teacher's probabilities.
/// The teacher must outlive the objective.
template <ActivationScalar Scalar>
Objective<Scalar> distillation(const EncoderDecoder<Scalar>& teacher, double teacher_share = 0.25) {
  using Real = RealOf<Scalar>;
  require(is_finite(teacher_share) && teacher_share >= 0 && teacher_share <= 1, "distillation",
          "the teacher's share must be from 0 to 1, got ", teacher_share);
  const auto share = static_cast<Real>(teacher_share);
  return [&teacher, share, taught = std::make_shared<ModelPass<Scalar>>()](
             const ModelPass<Scalar>& student, double weight, MatrixView<Real> d_logits, Context& context) {
    require_unchanged(teacher.weights());
    teacher.forward(student.batch, evaluation, *taught, context, Keep::results);
    require_unchanged(teacher.weights());
    require_shape(taught->logits.shape(), d_logits.shape(), "distillation", "the teacher's logits");
    const auto labels = static_cast<double>(std::max<Index>(student.losses.cross_entropy.labels, 1));
    const auto scale = static_cast<Real>(weight / labels);
    List<double> losses(d_logits.rows);
    context.for_each_row(d_logits.rows, d_logits.cols, [&](Index row) {
      const Token label = student.batch.labels[row];
      if (label == ignored_label) return fill(d_logits.slice({row, row + 1}), 0);
      // With the mixed target q:  loss = logsumexp(h) − q·h,  and  dh = softmax(h) − q.
      const Index size = d_logits.cols;
      const Real* h = student.logits.row(row);
      Real* q = taught->logits.row(row);
      kernels::softmax_row(context.isa(), q, q, size);
      kernels::scale_row(context.isa(), q, share, q, size);
      q[label] += 1 - share;
      Real* d = d_logits.row(row);
      losses[row] =
          kernels::softmax_row(context.isa(), h, d, size) - kernels::dot_rows(context.isa(), q, h, size);
      kernels::scale_row(context.isa(), q, -1, d, size, kernels::Write::add);
      kernels::scale_row(context.isa(), d, scale, d, size);
    });
    return context.group().total(std::accumulate(losses.begin(), losses.end(), 0.0)) / labels;
  };
}

template <ActivationScalar Scalar>
void distillation(const EncoderDecoder<Scalar>&& temporary_teacher, double teacher_share = 0) = delete;

}  // namespace switchyard
