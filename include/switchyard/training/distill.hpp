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
Teacher<Scalar> distillation(const EncoderDecoder<Scalar>& teacher, double teacher_share = 0.25) {
  require(is_finite(teacher_share) && teacher_share >= 0 && teacher_share <= 1, "distillation",
          "the teacher's share must be from 0 to 1, got ", teacher_share);
  return [&teacher, teacher_share, pass = std::make_shared<ModelPass<Scalar>>()](const Batch& batch,
                                                                                 Context& context) {
    require_unchanged(teacher.weights());
    const MatrixView<const Scalar> states = teacher.states(batch, *pass, context);
    require_unchanged(teacher.weights());
    return SoftLabels<Scalar>{teacher.weights().head(), states, teacher_share};
  };
}

template <ActivationScalar Scalar>
void distillation(const EncoderDecoder<Scalar>&& temporary_teacher, double teacher_share = 0) = delete;

}  // namespace switchyard
