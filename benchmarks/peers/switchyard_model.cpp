// Our generation, scoring, files and training, behind a C interface.
#include <switchyard/io/model_folder.hpp>
#include <switchyard/io/tokenizer.hpp>
#include <switchyard/models/generate.hpp>
#include <switchyard/models/prepare.hpp>
#include <switchyard/training/trainer.hpp>

namespace sy = switchyard;

namespace {

sy::WeightForm form_for(sy::Index bits) {
  using enum sy::DType;
  if (bits == 0) return {};
  return {bits == 32 ? float32 : bits == 16 ? bfloat16 : bits == 8 ? int8 : int4, true};
}

struct ModelContender {
  ModelContender(const char* folder, sy::Index bits, sy::Index threads)
      : context({.threads = threads}), model(sy::prepared(sy::load_model(folder), form_for(bits), context)) {}

  sy::Context context;
  sy::EncoderDecoder<float> model;
  std::function<double(std::span<const sy::Batch>)> step;
  std::function<void()> update;
};

/// `ids` is [batch, length] and `labels` [batch, label_length]. A decoder-only model takes no labels.
sy::Batch batch_of(const sy::Token* ids, const sy::Token* labels, sy::Index count, sy::Index length,
                   sy::Index label_length) {
  sy::Batch batch;
  for (sy::Index s = 0; s < count; ++s) {
    const std::span text(ids + s * length, ids + (s + 1) * length);
    labels == nullptr ? batch.add_continuation({}, text)
                      : batch.add(text, {labels + s * label_length, labels + (s + 1) * label_length});
  }
  return batch;
}

sy::OptimizerOptions optimizer_for(sy::Index with_adafactor) {
  sy::OptimizerOptions optimizer{sy::AdamW{}, {.rate = 1e-4}, 0, 0};
  if (with_adafactor != 0) optimizer.rule = sy::Adafactor{};
  return optimizer;
}

template <class Scalar>
void start_training(ModelContender& self, const sy::ModelOptions& options,
                    const sy::OptimizerOptions& optimizer) {
  const auto trainer = std::make_shared<sy::Trainer<Scalar>>(options, std::move(self.model.weights()),
                                                             sy::TrainerOptions{optimizer}, self.context);
  self.step = [trainer](std::span<const sy::Batch> batches) { return trainer->step(batches).loss; };
}

}  // namespace

/// `bits` is 32, 16 (bfloat16), 8 or 4 for packed weights, and 0 for those that are mapped as stored.
extern "C" void* model_open(const char* folder, sy::Index bits, sy::Index threads) {
  return new ModelContender(folder, bits, threads);
}
extern "C" void model_close(void* model) { delete static_cast<ModelContender*>(model); }

/// The operations of a prompt's token in products with weights, and the bytes of weights that a decoding step
/// reads. Then the operations of the head, and for each key that a token sees, operations and cached bytes.
extern "C" void model_costs(void* handle, double* costs) {
  const sy::EncoderDecoder<float>& model = static_cast<ModelContender*>(handle)->model;
  double bytes = 0;
  sy::for_each_parameter(model.weights(), [&](const sy::Parameter& parameter, const sy::Tensor& tensor) {
    if (parameter.expert < model.options().block.routing.top_k) bytes += sy::as_double(tensor.bytes());
  });
  const auto& blocks = model.weights().decoder.blocks;
  costs[0] = sy::as_double(sy::summarize(model.options()).flops_per_input_token);
  costs[1] = bytes;
  costs[2] = sy::as_double(2 * model.weights().head().size());
  costs[3] = sy::as_double(4 * blocks.size() * blocks[0].self_attention.q.rows());
  costs[4] = sy::as_double(2 * blocks.size() * blocks[0].self_attention.k.rows()) * sizeof(sy::bfloat16);
}

extern "C" void model_save(void* handle, const char* folder) {
  auto& self = *static_cast<ModelContender*>(handle);
  sy::save_model(folder, self.model.options(), self.model.weights(), self.context);
}

extern "C" sy::Index count_tokens(const char* folder, const char* text) {
  return sy::Tokenizer::from_folder(folder).encode(text).size();
}

/// Dropless, with no text shorter than `least`. `ids` [batch, length] and `out` [batch, most] are padded with
/// −1. A `top_p` above 0 samples. Returns the seconds to the first token.
extern "C" double model_generate(void* handle, const sy::Token* ids, sy::Index batch, sy::Index length,
                                 sy::Index least, sy::Index most, sy::Index beams, double top_p,
                                 sy::Token* out) {
  auto& self = *static_cast<ModelContender*>(handle);
  const sy::Stopwatch watch;
  double first_token = 0;
  sy::TokenSequences prompts;
  for (const sy::Token* row = ids; row < ids + batch * length; row += length)
    prompts.add({row, std::find(row, row + length, -1)});
  sy::GenerateOptions options{
      .max_new_tokens = most, .beams = beams, .capacity = sy::dropless(), .min_new_tokens = least};
  if (top_p > 0) options.sampling = {.top_p = top_p};
  options.on_token = [&](sy::Index, sy::Token) {
    first_token = first_token > 0 ? first_token : watch.seconds();
  };
  const sy::Generated generated = sy::generate(self.model, prompts, options, self.context);
  std::fill_n(out, batch * most, -1);
  for (sy::Index p = 0; p < batch; ++p) std::ranges::copy(generated.tokens[p], out + p * most);
  return first_token;
}

/// A decoder-only model's mean loss on one text.
extern "C" double model_loss(void* handle, const sy::Token* ids, sy::Index length) {
  auto& self = *static_cast<ModelContender*>(handle);
  sy::EncoderDecoder<float>::Pass pass;
  return self.model.loss(batch_of(ids, nullptr, 1, length, 0), pass, self.context).cross_entropy.mean();
}

/// Dropless and without noise, router losses or clipping, as on transformers' side. `bits` is 32 or 16.
extern "C" void model_start_training(void* handle, sy::Index with_adafactor, sy::Index bits) {
  auto& self = *static_cast<ModelContender*>(handle);
  sy::ModelOptions options = self.model.options();
  sy::RoutingOptions& routing = options.block.routing;
  routing = {.capacity = sy::dropless(),
             .top_k = routing.top_k,
             .renormalize = routing.renormalize,
             .jitter = 0,
             .balance_weight = 0};
  (bits == 16 ? start_training<sy::bfloat16> : start_training<float>)(self, options,
                                                                      optimizer_for(with_adafactor));
}

/// For the optimizer alone. A copy of the first weights serves as the gradients.
extern "C" void model_start_updating(void* handle, sy::Index with_adafactor) {
  auto& self = *static_cast<ModelContender*>(handle);
  const sy::ModelWeights weights = sy::converted(self.model.weights(), sy::DType::float32, self.context);
  self.update = [&self, weights = weights, gradients = weights,
                 optimizer = sy::Optimizer<float>(optimizer_for(with_adafactor), weights)]() mutable {
    optimizer.step(weights, gradients, self.context);
  };
}
extern "C" void model_update(void* handle) { static_cast<ModelContender*>(handle)->update(); }

/// Returns the loss.
extern "C" double model_step(void* handle, const sy::Token* ids, const sy::Token* labels, sy::Index batch,
                             sy::Index length, sy::Index label_length) {
  const std::array one{batch_of(ids, labels, batch, length, label_length)};
  return static_cast<ModelContender*>(handle)->step(one);
}
