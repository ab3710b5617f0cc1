// Runs an encoder-decoder one token at a time for many hypotheses.
#pragma once

#include <optional>
#include <span>
#include <utility>

#include <switchyard/models/decoding/options.hpp>
#include <switchyard/models/encoder_decoder.hpp>

namespace switchyard {
namespace detail {

/// Starts with one empty hypothesis for each prompt. See GeneratingModel.
template <ActivationScalar Scalar>
class Decoding {
 public:
  using Real = RealOf<Scalar>;

  /// `options` are the model's, with whatever routing the caller wants. At most `most_hypotheses` live at
  /// once.
  Decoding(const ModelWeights& weights, ModelOptions options, const TokenSequences& prompts,
           Index most_hypotheses, Context& context)
      : weights_(weights),
        options_(std::move(options)),
        context_(context),
        cache_(weights.decoder.blocks.size(), weights.decoder.blocks[0].self_attention.k.rows(),
               prompts.layout.sequences(), most_hypotheses) {
    SidePass<Scalar> encoder;
    encode(weights, options_.block, prompts, evaluation, Keep::results, encoder, context);
    prompt_routing_ = std::move(encoder.stack.routing);
    cache_.attend_to(prompts.layout);
    for (Index i = 0; i < weights.decoder.blocks.size(); ++i)
      project_keys(weights.decoder.blocks[i].cross_attention, encoder.states, prompts.layout,
                   cache_.block(i).memory, context);
  }

  [[nodiscard]] std::span<const Token> opening(Index /*prompt*/) const { return {&options_.tokens.start, 1}; }
  MatrixView<Real> start() { return step(List<Token>(cache_.texts(), options_.tokens.start)); }

  MatrixView<Real> step(std::span<const Token> tokens) {
    layout_.clear();
    for (Index h = 0; h < cache_.texts(); ++h) layout_.add_sequence(1);
    decode<Scalar>(weights_, options_, tokens, {.layout = &layout_, .cache = &cache_}, evaluation,
                   Keep::results, decoder_, logits_, context_);
    return logits_;
  }

  void select(const List<Index>& parents) { cache_.select(parents); }
  [[nodiscard]] const List<LayerRouting>& prompt_routing() const { return prompt_routing_; }

 private:
  const ModelWeights& weights_;
  ModelOptions options_;
  Context& context_;
  KeyValueCache<Scalar> cache_;
  List<LayerRouting> prompt_routing_;
  TokenLayout layout_;
  SidePass<Scalar> decoder_;
  Matrix<Real> logits_;
};

}  // namespace detail

template <ActivationScalar Scalar>
detail::Decoding<Scalar> start_decoding(const EncoderDecoder<Scalar>& model, const TokenSequences& prompts,
                                        const GenerateOptions& how, Context& context) {
  ModelOptions options = model.options();
  options.block.routing = how.routing_from(options.block.routing);
  return {model.weights(), std::move(options), prompts,
          checked_product(prompts.layout.sequences(), how.beams), context};
}

}  // namespace switchyard
