// The whole T5 encoder-decoder with its loss, forward and backward.
#pragma once

#include <switchyard/core/module.hpp>
#include <switchyard/kernels/packed.hpp>
#include <switchyard/layers/cross_entropy.hpp>
#include <switchyard/layers/embedding.hpp>
#include <switchyard/models/batch.hpp>
#include <switchyard/models/blocks/stack.hpp>
#include <switchyard/models/model.hpp>
#include <switchyard/models/options.hpp>

namespace switchyard {

struct ModelWeights {
  Tensor embedding{};  ///< [vocabulary, d_model]
  StackWeights encoder{};
  StackWeights decoder{};
  Tensor untied_head{};         ///< [vocabulary, d_model], or none if the embedding serves as the head
  Tensor unshared_embedding{};  ///< The decoder's, or none if it uses the encoder's

  [[nodiscard]] const StackWeights& stack(Side side) const {
    return side == Side::encoder ? encoder : decoder;
  }
  [[nodiscard]] StackWeights& stack(Side side) { return side == Side::encoder ? encoder : decoder; }
  [[nodiscard]] const Tensor& head() const { return untied_head.exists() ? untied_head : embedding; }
  [[nodiscard]] Tensor& head() { return untied_head.exists() ? untied_head : embedding; }

  [[nodiscard]] const Tensor& decoder_embedding() const {
    return unshared_embedding.exists() ? unshared_embedding : embedding;
  }
  [[nodiscard]] Tensor& decoder_embedding() {
    return unshared_embedding.exists() ? unshared_embedding : embedding;
  }

  static ModelWeights declare(const ModelOptions& options) {
    options.validate();
    const Tensor table = Tensor::declared(options.vocabulary, options.block.d_model);
    const auto stack_of = [&](Side side) {
      return StackWeights::declare(options.block.on(side), options.stack(side).blocks,
                                   [&](Index i) { return options.is_sparse(side, i); });
    };
    return {table, stack_of(Side::encoder), stack_of(Side::decoder), options.tied_head ? Tensor() : table,
            options.shared_embedding ? Tensor() : table};
  }

  static void visit(auto& self, const Path& path, const auto& visitor) {
    visitor(Parameter{path.child("shared.weight"), Role::embedding}, self.embedding);
    StackWeights::visit(self.encoder, path.child("encoder"), visitor);
    StackWeights::visit(self.decoder, path.child("decoder"), visitor);
    visitor(Parameter{path.child("lm_head.weight")}, self.untied_head);
    visitor(Parameter{path.child("decoder.embed_tokens.weight"), Role::embedding}, self.unshared_embedding);
  }
};

/// One side of the model, from ids to final states.
template <class Scalar>
struct SidePass {
  StackPass<Scalar> stack;
  Matrix<Scalar> states;  ///< [rows, d_model]
};

template <class Scalar>
struct ModelPass {
  Losses losses;
  Matrix<RealOf<Scalar>> logits;  ///< [rows of batch.labels, vocabulary]
  Batch batch;
  SidePass<Scalar> encoder;
  SidePass<Scalar> decoder;
  Keep kept = Keep::results;
  ModuleId filled_by = ModuleId::none;

  /// Calls `body(const LayerRouting&)` for each Switch layer, the encoder's first.
  void for_each_switch_layer(const auto& body) const {
    for (const LayerRouting& layer : encoder.stack.routing) body(layer);
    for (const LayerRouting& layer : decoder.stack.routing) body(layer);
  }

  [[nodiscard]] StackInputs<Scalar> encoder_inputs() const { return {&batch.inputs.layout}; }
  [[nodiscard]] StackInputs<Scalar> decoder_inputs() const {
    return {&batch.decoder_inputs.layout, encoder.states, &batch.inputs.layout};
  }
};

namespace detail {

/// In place. It is its own backward pass.
template <class Scalar>
void scale_for_head(const ModelOptions& options, MatrixView<Scalar> x, Context& context) {
  const auto scale = static_cast<RealOf<Scalar>>(options.head_scale());
  context.for_each_row(
      x.rows, x.cols, [&](Index i) { kernels::scale_row(context.isa(), x.row(i), scale, x.row(i), x.cols); });
}

}  // namespace detail

/// Embeds `tokens` and runs the encoder, leaving its output in `pass.states`.
template <ActivationScalar Scalar>
void encode(const ModelWeights& weights, const BlockOptions& options, const TokenSequences& tokens,
            const Mode& mode, Keep keep, SidePass<Scalar>& pass, Context& context) {
  const MatrixView<Scalar> x = pass.states.reuse_as(tokens.layout.rows(), options.d_model);
  embedding_forward(weights.embedding, tokens.ids, tokens.layout, x, context);
  stack_forward<Scalar>(weights.encoder, options, {&tokens.layout}, mode.at("encoder"), keep, x, pass.stack,
                        context);
}

/// Embeds `ids`, and runs the decoder and the head. `pass.states` is left holding the head's input.
template <ActivationScalar Scalar>
void decode(const ModelWeights& weights, const ModelOptions& options, std::span<const Token> ids,
            const StackInputs<Scalar>& inputs, const Mode& mode, Keep keep, SidePass<Scalar>& pass,
            Matrix<RealOf<Scalar>>& logits, Context& context) {
  const MatrixView<Scalar> x = pass.states.reuse_as(inputs.layout->rows(), options.block.d_model);
  embedding_forward(weights.decoder_embedding(), ids, *inputs.layout, x, context);
  stack_forward(weights.decoder, options.block.on(Side::decoder), inputs, mode.at("decoder"), keep, x,
                pass.stack, context);
  detail::scale_for_head(options, x, context);
  kernels::linear_forward(weights.head(), x, logits.reuse_as(x.rows, options.vocabulary), context);
}

template <ActivationScalar Scalar>
class EncoderDecoder : public Module<Scalar, ModelOptions, ModelWeights> {
 public:
  using Module<Scalar, ModelOptions, ModelWeights>::Module;
  using Pass = ModelPass<Scalar>;
  using Real = RealOf<Scalar>;

  /// Leaves the logits, the losses and each Switch layer's statistics in `pass`.
  Losses forward(const Batch& batch, const Mode& mode, Pass& pass, Context& context,
                 Keep keep = Keep::activations) const {
    const ModelOptions& options = this->options();
    const ModelWeights& weights = this->weights();
    this->require_share_of(context);
    pass.kept = Keep::results;  // until the pass is whole
    pass.filled_by = this->id();
    pass.batch = batch;
    pass.batch.use(options.tokens);
    encode(weights, options.block, batch.inputs, mode, keep, pass.encoder, context);
    decode(weights, options, pass.batch.decoder_inputs.ids, pass.decoder_inputs(), mode, keep, pass.decoder,
           pass.logits, context);
    pass.losses =
        losses_of(pass, cross_entropy<Real>(pass.logits, batch.labels, context), options.block.routing);
    pass.kept = keep;
    return pass.losses;
  }

  /// Adds the gradient of `weight` · losses.total to `gradients`.
  void backward(const Pass& pass, ModelWeights& gradients, Context& context, double weight = 1) const {
    Scratch scratch = context.scratch();
    const MatrixView<Real> d_logits = scratch.matrix<Real>(pass.logits.rows(), pass.logits.cols());
    cross_entropy_backward(pass.logits, pass.batch.labels, pass.losses.cross_entropy, weight, d_logits,
                           context);
    backward_from(pass, d_logits, gradients, context, weight);
  }

  /// For a loss of your own: adds the gradient of Σ logits·d_logits + `router_weight` · the weighted router
  /// losses.
  void backward_from(const Pass& pass, In<Real> d_logits, ModelWeights& gradients, Context& context,
                     double router_weight = 1) const {
    require(pass.kept == Keep::activations, "backward",
            "needs a pass in which forward has kept the activations");
    this->require_own(pass.filled_by, gradients, "EncoderDecoder");
    require_shape(d_logits.shape(), pass.logits.shape(), "backward", "d_logits");
    const ModelOptions& options = this->options();
    const ModelWeights& weights = this->weights();
    const Batch& batch = pass.batch;
    Scratch scratch = context.scratch();
    const MatrixView<Scalar> d = scratch.matrix<Scalar>(d_logits.rows, options.block.d_model);
    const MatrixView<Scalar> d_memory = scratch.matrix<Scalar>(batch.inputs.layout.rows(), d.cols);
    fill(d_memory, Scalar(0));

    kernels::linear_backward(weights.head(), pass.decoder.states.view(), d_logits, gradients.head(), d,
                             context);
    detail::scale_for_head(options, d, context);
    stack_backward(weights.decoder, options.block.on(Side::decoder), pass.decoder_inputs(),
                   pass.decoder.stack, d, gradients.decoder, d_memory, context, router_weight);
    embedding_backward<Scalar>(batch.decoder_inputs.ids, batch.decoder_inputs.layout, d,
                               gradients.decoder_embedding(), context);
    kernels::sum_over_model(d_memory, context);
    stack_backward(weights.encoder, options.block, pass.encoder_inputs(), pass.encoder.stack, d_memory,
                   gradients.encoder, {}, context, router_weight);
    embedding_backward<Scalar>(batch.inputs.ids, batch.inputs.layout, d_memory, gradients.embedding, context);
  }
};

}  // namespace switchyard
