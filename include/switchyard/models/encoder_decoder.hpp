// The whole T5 encoder-decoder with its loss, forward and backward. Without its encoder, it is a
// decoder-only model: see decoder_only.hpp.
#pragma once

#include <switchyard/core/module.hpp>
#include <switchyard/kernels/packed.hpp>
#include <switchyard/layers/embedding.hpp>
#include <switchyard/layers/head_loss.hpp>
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

  [[nodiscard]] const Tensor& embedding_of(Side side) const {
    return side == Side::decoder && unshared_embedding.exists() ? unshared_embedding : embedding;
  }
  [[nodiscard]] Tensor& embedding_of(Side side) {
    return side == Side::decoder && unshared_embedding.exists() ? unshared_embedding : embedding;
  }

  static ModelWeights declare(const ModelOptions& options) {
    options.validate();
    const Tensor table = Tensor::declared(options.vocabulary, options.block.d_model);
    const auto stack_of = [&](Side side) {
      return StackWeights::declare(options.block_on(side), options.stack(side).blocks,
                                   [&](Index i) { return options.is_sparse(side, i); });
    };
    return {table, options.decoder_only ? StackWeights() : stack_of(Side::encoder), stack_of(Side::decoder),
            options.tied_head ? Tensor() : table, options.shared_embedding ? Tensor() : table};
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
  Matrix<RealOf<Scalar>> logits;  ///< [rows of batch.labels, vocabulary], after forward()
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

/// From ids to `pass.states`.
template <ActivationScalar Scalar>
void side_forward(const ModelWeights& weights, const ModelOptions& options, Side side,
                  std::span<const Token> ids, StackInputs<Scalar> inputs, const Mode& mode, Keep keep,
                  SidePass<Scalar>& pass, Context& context) {
  options.require_positions(inputs.layout->longest(), name_of(side));
  const MatrixView<Scalar> x = pass.states.reuse_as(inputs.layout->rows(), options.block.d_model);
  embedding_forward(weights.embedding_of(side), ids, *inputs.layout, x, context);
  kernels::scale_rows(options.embedding_multiplier, x, context);
  inputs.capacities = &options.stack(side).capacities;
  stack_forward(weights.stack(side), options.block_on(side), inputs, mode.at(name_of(side)), keep, x,
                pass.stack, context);
  if (side == Side::decoder) kernels::scale_rows(options.head_scale(), x, context);
}

/// `d` is the gradient of `pass.states`, and is used up.
template <ActivationScalar Scalar>
void side_backward(const ModelWeights& weights, const ModelOptions& options, Side side,
                   std::span<const Token> ids, const StackInputs<Scalar>& inputs,
                   const SidePass<Scalar>& pass, Out<Scalar> d, ModelWeights& gradients, Out<Scalar> d_memory,
                   Context& context, double router_weight) {
  if (side == Side::decoder) kernels::scale_rows(options.head_scale(), d, context);
  stack_backward(weights.stack(side), options.block_on(side), inputs, pass.stack, d, gradients.stack(side),
                 d_memory, context, router_weight);
  kernels::scale_rows(options.embedding_multiplier, d, context);
  embedding_backward<Scalar>(ids, *inputs.layout, d, gradients.embedding_of(side), context);
}

}  // namespace detail

template <class Scalar>
class EncoderDecoder : public Module<Scalar, ModelOptions, ModelWeights> {
 public:
  using Module<Scalar, ModelOptions, ModelWeights>::Module;
  using Pass = ModelPass<Scalar>;
  using Real = RealOf<Scalar>;

  /// Leaves the logits, the losses and each Switch layer's statistics in `pass`.
  Losses forward(const Batch& batch, const Mode& mode, Pass& pass, Context& context,
                 Keep keep = Keep::activations) const {
    run_blocks(batch, mode, keep, pass, context);
    const MatrixView<Real> logits =
        pass.logits.reuse_as(pass.decoder.states.rows(), this->options().vocabulary);
    kernels::linear_forward(this->weights().head(), pass.decoder.states.view(), logits, context);
    record(cross_entropy<Real>(logits, batch.labels, context), pass);
    pass.kept = keep;
    return pass.losses;
  }

  /// Adds the gradient of `weight` · losses.total to `gradients`.
  void backward(const Pass& pass, ModelWeights& gradients, Context& context, double weight = 1) const {
    Scratch scratch = context.scratch();
    const MatrixView<Real> d_logits = scratch.matrix<Real>(pass.logits.rows(), pass.logits.cols());
    require_activations(pass);
    cross_entropy_backward(pass.logits, pass.batch.labels, pass.losses.cross_entropy, weight, d_logits,
                           context);
    backward_from(pass, d_logits, gradients, context, weight);
  }

  /// For a loss of your own: adds the gradient of Σ logits·d_logits + `router_weight` · the weighted router
  /// losses.
  void backward_from(const Pass& pass, In<Real> d_logits, ModelWeights& gradients, Context& context,
                     double router_weight = 1) const {
    require_activations(pass);
    this->require_own(pass.filled_by, gradients, name);
    require_shape(d_logits.shape(), pass.logits.shape(), "backward", "d_logits");
    Scratch scratch = context.scratch();
    const MatrixView<Scalar> d = scratch.matrix<Scalar>(d_logits.rows, this->options().block.d_model);
    kernels::linear_backward(this->weights().head(), pass.decoder.states.view(), d_logits, gradients.head(),
                             d, context);
    blocks_backward(pass, d, gradients, context, router_weight);
  }

  /// The losses of forward() in evaluation. It holds the logits of only a few tokens at a time, and leaves
  /// none.
  Losses loss(const Batch& batch, Pass& pass, Context& context) const {
    return record(
        head_loss<Scalar>(this->weights().head(), states(batch, pass, context), batch.labels, context), pass);
  }

  /// The head's input in evaluation, with a row for each label. It lies in `pass`.
  MatrixView<const Scalar> states(const Batch& batch, Pass& pass, Context& context) const {
    run_blocks(batch, evaluation, Keep::results, pass, context);
    return pass.decoder.states;
  }

  /// forward() and backward() in one, which holds as few logits as loss().
  Losses loss_and_gradients(const Batch& batch, const Mode& mode, Pass& pass, ModelWeights& gradients,
                            Context& context, double weight = 1,
                            const SoftLabels<Scalar>* soft = nullptr) const {
    this->require_own(this->id(), gradients, name);
    run_blocks(batch, mode, Keep::activations, pass, context);
    Scratch scratch = context.scratch();
    const MatrixView<const Scalar> x = pass.decoder.states;
    const HeadGradient<Scalar> head{weight, gradients.head(), scratch.matrix<Scalar>(x.rows, x.cols), soft};
    record(head_loss(this->weights().head(), x, batch.labels, context, &head), pass);
    blocks_backward(pass, head.d_states, gradients, context, weight);
    return pass.losses;
  }

 private:
  static constexpr std::string_view name = "EncoderDecoder";

  static void require_activations(const Pass& pass) {
    require(pass.kept == Keep::activations, "backward",
            "needs a pass in which forward has kept the activations");
  }

  Losses record(const CrossEntropy& cross_entropy, Pass& pass) const {
    return pass.losses = losses_of(pass, cross_entropy, this->options().block.routing);
  }

  /// From the batch to the head's input, `pass.decoder.states`.
  void run_blocks(const Batch& batch, const Mode& mode, Keep keep, Pass& pass, Context& context) const {
    const ModelOptions& options = this->options();
    this->require_share_of(context);
    pass.kept = Keep::results;  // until the pass is whole
    pass.filled_by = this->id();
    pass.logits.reuse_as(0, 0);
    pass.batch = batch;
    if (options.decoder_only) {
      require(batch.inputs.layout.sequences() == 0, "model",
              "it is decoder-only, and this batch has inputs for an encoder: use add_continuation()");
      pass.encoder = {};
    } else {
      require(batch.inputs.layout.sequences() == batch.size(), "model",
              "it has an encoder, so each sequence needs an input: use Batch::add()");
      pass.batch.use(options.tokens);
      detail::side_forward(this->weights(), options, Side::encoder, batch.inputs.ids, pass.encoder_inputs(),
                           mode, keep, pass.encoder, context);
    }
    detail::side_forward(this->weights(), options, Side::decoder, pass.batch.decoder_inputs.ids,
                         pass.decoder_inputs(), mode, keep, pass.decoder, context);
  }

  void blocks_backward(const Pass& pass, MatrixView<Scalar> d, ModelWeights& gradients, Context& context,
                       double router_weight) const {
    const ModelOptions& options = this->options();
    Scratch scratch = context.scratch();
    const MatrixView<Scalar> d_memory = scratch.matrix<Scalar>(pass.batch.inputs.layout.rows(), d.cols);
    fill(d_memory, Scalar(0));
    detail::side_backward(this->weights(), options, Side::decoder, pass.batch.decoder_inputs.ids,
                          pass.decoder_inputs(), pass.decoder, d, gradients, d_memory, context,
                          router_weight);
    if (options.decoder_only) return;
    kernels::sum_over_model(d_memory, context);
    detail::side_backward(this->weights(), options, Side::encoder, pass.batch.inputs.ids,
                          pass.encoder_inputs(), pass.encoder, d_memory, gradients, {}, context,
                          router_weight);
  }
};

SWITCHYARD_COMPILED_FOR_TOKENS(detail::side_forward);
SWITCHYARD_COMPILED_FOR_TOKENS(detail::side_backward);
SWITCHYARD_COMPILED(detail::new_weights<float, ModelWeights, ModelOptions>);
SWITCHYARD_COMPILED(packed<ModelWeights>);

}  // namespace switchyard
