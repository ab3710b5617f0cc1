// What `train`, `finetune` and `distill` do: each is a job that says which model starts from which weights,
// and what it learns from.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <switchyard/training/distill.hpp>
#include <switchyard/training/recipes.hpp>
#include <switchyard/training/run.hpp>

namespace switchyard {

template <ActivationScalar Scalar>
struct Job {
  Stage stage = Stage::pretraining;  ///< For usual_optimizer().
  ModelOptions model{};
  std::optional<ModelWeights> weights{};  ///< Of the whole model. Unset: new ones.
  Objective<Scalar> objective{};
  nlohmann::json identity =
      nlohmann::json::object();  ///< What a resumed run must share, besides the options.
};

template <ActivationScalar Scalar>
Job<Scalar> pretraining_job(ModelOptions model) {
  return {Stage::pretraining, std::move(model)};
}

/// The model gets the dropout of fine-tuning.
template <ActivationScalar Scalar>
Job<Scalar> finetuning_job(EncoderDecoder<Scalar> source) {
  const nlohmann::json identity = {{"starting_weights", hexadecimal(fingerprint_of(source.weights()))}};
  return {Stage::finetuning,
          with_finetuning_dropout(source.options()),
          std::move(source.weights()),
          {},
          identity};
}

/// The student is dense. The job keeps this process's share of the teacher.
template <ActivationScalar Scalar>
Job<Scalar> distillation_job(const EncoderDecoder<Scalar>& whole, double teacher_share, Context& context) {
  const ModelOptions& options = whole.options();
  const Partition partition = Partition::of(context);
  const auto teacher = std::make_shared<const EncoderDecoder<Scalar>>(
      options, share_of(whole.weights(), partition), partition);
  const auto objective = [teacher, loss = distillation(*teacher, teacher_share)](auto&&... arguments) {
    return loss(arguments...);
  };
  return {Stage::finetuning,
          options.dense(),
          student_weights(options, whole.weights()),
          objective,
          {{"teacher", to_json(options)},
           {"teacher_share", teacher_share},
           {"teacher_weights", hexadecimal(fingerprint_of(whole.weights()))}}};
}

template <ActivationScalar Scalar>
RunResult train(Job<Scalar> job, const TrainerOptions& training, const DataSplit& data, RunOptions run,
                Context& context) {
  const Index ids = run.tokenizer ? run.tokenizer->size() : 0;
  require(ids <= job.model.vocabulary, "tokenizer", "it has ", ids, " ids, and the model's vocabulary only ",
          job.model.vocabulary);
  Trainer<Scalar> trainer(job.model, job.weights ? std::move(*job.weights) : ModelWeights::declare(job.model),
                          training, context);
  trainer.objective = std::move(job.objective);
  run.identity.update(job.identity);
  return train(trainer, data, run);
}

}  // namespace switchyard
