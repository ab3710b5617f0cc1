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
#include <switchyard/training/runs/gate_scale.hpp>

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

/// A new model with the tokenizer's vocabulary and special ids.
inline ModelOptions for_tokenizer(ModelOptions model, const Tokenizer& tokenizer) {
  model.vocabulary = tokenizer.size();
  const Token pad = tokenizer.pad_id().value_or(model.decoder_only ? no_token : pad_token);
  const Token first = tokenizer.opening().empty() ? no_token : tokenizer.opening()[0];
  model.tokens = {
      .pad = pad, .start = model.decoder_only ? first : pad, .end = tokenizer.end_id().value_or(no_token)};
  return model;
}

/// An encoder-decoder reads the tokenizer's EOS, and must take it for one.
inline void require_same_end(const ModelOptions& model, const Tokenizer& tokenizer) {
  const Token end = tokenizer.end_id().value_or(no_token);
  require(model.decoder_only || model.tokens.is_end(end), "tokenizer", "its EOS is id ", end,
          ", and the model's eos_token_id is ", model.tokens.end);
}

/// What other routing does to the size of a trained model's outputs.
enum class GateFit : std::uint8_t {
  kept,      ///< Nothing, or what the caller's own gate scale does.
  rescaled,  ///< Nothing, under the gate scale that the model now has.
  lost       ///< It changes by another factor for each token.
};

/// Gives a whole trained model other routing. Without `gate_scale`, it takes that of the run whose
/// `checkpoint` is resumed, or else the one that keeps the model's function. A new selection bias is zero.
template <ActivationScalar Scalar>
GateFit reroute(EncoderDecoder<Scalar>& trained, const RoutingOptions& routing,
                std::optional<double> gate_scale = {},
                const std::optional<std::filesystem::path>& checkpoint = {}) {
  ModelOptions options = trained.options();
  options.block.routing = routing;
  options.validate();
  GateFit fit = GateFit::kept;
  if (!gate_scale && checkpoint) gate_scale = gate_scale_of_run(*checkpoint);
  if (!gate_scale && options.has_switch_layers()) {
    gate_scale = gate_scale_for(trained, routing);
    fit = !gate_scale ? GateFit::lost : *gate_scale != routing.gate_scale ? GateFit::rescaled : GateFit::kept;
  }
  options.block.routing.gate_scale = gate_scale.value_or(routing.gate_scale);
  options.validate();
  ModelWeights weights = std::move(trained.weights());
  for (const Side side : {Side::encoder, Side::decoder}) {
    for (BlockWeights& block : weights.stack(side).blocks) {
      Tensor& bias = block.sparse.router.selection_bias;
      if (block.is_sparse() && bias.exists() != routing.selection_bias)
        bias = bias.exists() ? Tensor()
                             : Tensor::zeros(1, block.sparse.experts.size(), dtype_of<RealOf<Scalar>>());
    }
  }
  trained = EncoderDecoder<Scalar>(options, std::move(weights));
  return fit;
}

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
  const Teacher<Scalar> objective = [teacher, teach = distillation(*teacher, teacher_share)](
                                        const Batch& batch, Context& in) { return teach(batch, in); };
  return {Stage::distillation,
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
  if (run.tokenizer) require_same_end(job.model, *run.tokenizer);
  Trainer<Scalar> trainer(job.model, job.weights ? std::move(*job.weights) : ModelWeights::declare(job.model),
                          training, context);
  trainer.objective = std::move(job.objective);
  run.identity.update(job.identity);
  return train(trainer, data, run);
}

}  // namespace switchyard
