// A model of the caller's own, from the library's stack. It shows that the trainer and the generator take
// any.
#pragma once

#include <switchyard/layers/head_loss.hpp>
#include <switchyard/models/decoding/options.hpp>
#include <switchyard/models/model.hpp>

namespace switchyard::test {

struct LanguageOptions {
  Index vocabulary = 12;
  BlockOptions block{.d_model = 16,
                     .d_ff = 32,
                     .heads = 2,
                     .d_kv = 8,
                     .experts = 3,
                     .routing = {.top_k = 2},
                     .causal = true};
  SpecialTokens tokens{.pad = 9, .start = 10, .end = 11};
};

struct LanguageWeights {
  Tensor embedding{};
  StackWeights stack{};

  static LanguageWeights declare(const LanguageOptions& options) {
    return {Tensor::declared(options.vocabulary, options.block.d_model),
            StackWeights::declare(options.block, 2, [](Index block) { return block == 0; })};
  }
  static void visit(auto& self, const Path& path, const auto& visitor) {
    visitor(Parameter{path.child("embedding"), Role::embedding}, self.embedding);
    StackWeights::visit(self.stack, path.child("decoder"), visitor);
  }
};

/// It learns a batch's labels, and ignores its inputs.
class LanguageModel : public Module<float, LanguageOptions, LanguageWeights> {
 public:
  using Module::Module;

  struct Pass {
    Batch batch;
    StackPass<float> stack;
    Matrix<float> states;
    Matrix<float> logits;

    void for_each_switch_layer(const auto& body) const { std::ranges::for_each(stack.routing, body); }
  };

  [[nodiscard]] KeyForm key_form() const { return {options().block.heads, options().block.d_kv}; }

  void predict(const TokenSequences& tokens, KeyValueCache* cache, const Mode& mode, Keep keep, Pass& pass,
               Context& context) const {
    const MatrixView<float> x = pass.states.reuse_as(tokens.layout.rows(), options().block.d_model);
    embedding_forward(weights().embedding, tokens.ids, tokens.layout, x, context);
    stack_forward<float>(weights().stack, options().block, {.layout = &tokens.layout, .cache = cache}, mode,
                         keep, x, pass.stack, context);
    kernels::linear_forward(weights().embedding, x, pass.logits.reuse_as(x.rows, options().vocabulary),
                            context);
  }

  Losses forward(const Batch& batch, const Mode& mode, Pass& pass, Context& context,
                 Keep keep = Keep::activations) const {
    pass.batch = batch;
    pass.batch.use(options().tokens);
    predict(pass.batch.decoder_inputs, nullptr, mode, keep, pass, context);
    return losses_of(pass, cross_entropy<float>(pass.logits, batch.labels, context), options().block.routing);
  }

  Losses loss(const Batch& batch, Pass& pass, Context& context) const {
    return forward(batch, evaluation, pass, context, Keep::results);
  }

  Losses loss_and_gradients(const Batch& batch, const Mode& mode, Pass& pass, Weights& gradients,
                            Context& context, double weight, const SoftLabels<float>* soft) const {
    require(soft == nullptr, "LanguageModel", "it takes no teacher");
    const Losses losses = forward(batch, mode, pass, context);
    cross_entropy_backward(pass.logits, batch.labels, losses.cross_entropy, weight, pass.logits.view(),
                           context);
    backward_from(pass, pass.logits, gradients, context, weight);
    return losses;
  }

  void backward_from(const Pass& pass, In<float> d_logits, Weights& gradients, Context& context,
                     double weight) const {
    const TokenSequences& tokens = pass.batch.decoder_inputs;
    Matrix<float> d(pass.states.rows(), pass.states.cols());
    kernels::linear_backward(weights().embedding, pass.states.view(), d_logits, gradients.embedding, d.view(),
                             context);
    stack_backward<float>(weights().stack, options().block, {&tokens.layout}, pass.stack, d, gradients.stack,
                          {}, context, weight);
    embedding_backward<float>(tokens.ids, tokens.layout, d, gradients.embedding, context);
  }
};

/// Its openings are the prompts.
struct Continuing {
  using Real = float;

  const LanguageModel& model;
  const TokenSequences& prompts;
  Context& context;
  KeyValueCache cache;
  LanguageModel::Pass pass{};
  Matrix<float> next{};

  [[nodiscard]] std::span<const Token> opening(Index prompt) const {
    const Range rows = prompts.layout.rows_of(prompt);
    return {prompts.ids.data() + rows.begin, prompts.ids.data() + rows.end};
  }
  [[nodiscard]] static std::optional<Index> max_positions() { return std::nullopt; }
  MatrixView<float> start() { return read(prompts); }
  MatrixView<float> step(const List<Token>& tokens) { return read({tokens, TokenLayout(tokens.size(), 1)}); }
  void select(const List<Index>& parents) { cache.select(parents, context); }
  [[nodiscard]] static List<LayerRouting> prompt_routing() { return {}; }

  MatrixView<float> read(const TokenSequences& tokens) {
    model.predict(tokens, &cache, evaluation, Keep::results, pass, context);
    next.reuse_as(cache.texts(), pass.logits.cols());
    for (Index i = 0; i < next.rows(); ++i)
      std::copy_n(pass.logits.row(tokens.layout.rows_of(i).end - 1), next.cols(), next.row(i));
    return next;
  }
};

inline Continuing start_decoding(const LanguageModel& model, const TokenSequences& prompts,
                                 const GenerateOptions& how, Context& context) {
  const Index count = prompts.layout.sequences();
  return {model,
          prompts,
          context,
          {model.weights().stack.blocks.size(), model.key_form(), count, count * how.beams}};
}

}  // namespace switchyard::test
