// Our generation and our training step, behind a C interface.
#include <switchyard/io/model_folder.hpp>
#include <switchyard/models/generate.hpp>
#include <switchyard/training/trainer.hpp>

namespace sy = switchyard;

namespace {

struct ModelContender {
  ModelContender(const char* folder, const sy::LoadOptions& how, sy::Index threads)
      : context({.threads = threads}), model(sy::load_model(folder, how)) {
    if (how.dtype) model.weights() = sy::packed(std::move(model.weights()), *how.dtype, context);
  }

  sy::Context context;
  sy::EncoderDecoder<float> model;
  std::optional<sy::Trainer<float>> trainer;
};

}  // namespace

/// `bits` is 32, 16 (bfloat16) or 8 for packed weights, and 0 for those that are mapped as stored.
extern "C" void* model_open(const char* folder, sy::Index bits, sy::Index threads) {
  sy::LoadOptions how;
  if (bits != 0)
    how.dtype = bits == 32 ? sy::DType::float32 : bits == 16 ? sy::DType::bfloat16 : sy::DType::int8;
  return new ModelContender(folder, how, threads);
}
extern "C" void model_close(void* model) { delete static_cast<ModelContender*>(model); }

/// Greedy and dropless. `ids` [batch, length] and `out` [batch, most] are padded with zeros.
extern "C" void model_generate(void* handle, const sy::Token* ids, sy::Index batch, sy::Index length,
                               sy::Index most, sy::Token* out) {
  auto& self = *static_cast<ModelContender*>(handle);
  sy::TokenSequences prompts;
  for (const sy::Token* row = ids; row < ids + batch * length; row += length)
    prompts.add({row, std::find(row, row + length, sy::pad_token)});
  const sy::Generated generated =
      sy::generate(self.model, prompts, {.max_new_tokens = most, .capacity = sy::dropless()}, self.context);
  for (sy::Index p = 0; p < batch; ++p) std::ranges::copy(generated.tokens[p], out + p * most);
}

/// Dropless and without noise, router losses or clipping, as on transformers' side.
extern "C" void model_start_training(void* handle, sy::Index with_adafactor) {
  auto& self = *static_cast<ModelContender*>(handle);
  sy::ModelOptions options = self.model.options();
  options.block.routing = {.capacity = sy::dropless(), .jitter = 0, .balance_weight = 0};
  sy::OptimizerOptions optimizer{sy::AdamW{}, {.rate = 1e-4}, 0, 0};
  if (with_adafactor != 0) optimizer.rule = sy::Adafactor{};
  self.trainer.emplace(options, std::move(self.model.weights()), sy::TrainerOptions{optimizer}, self.context);
}

/// Returns the loss. `ids` is [batch, length] and `labels` [batch, label_length].
extern "C" double model_step(void* handle, const sy::Token* ids, const sy::Token* labels, sy::Index batch,
                             sy::Index length, sy::Index label_length) {
  std::array<sy::Batch, 1> one;
  for (sy::Index s = 0; s < batch; ++s)
    one[0].add({ids + s * length, ids + (s + 1) * length},
               {labels + s * label_length, labels + (s + 1) * label_length});
  return static_cast<ModelContender*>(handle)->trainer->step(one).loss;
}
