// Runs a model one token at a time for many hypotheses.
#pragma once

#include <optional>
#include <span>
#include <utility>

#include <switchyard/models/decoding/options.hpp>
#include <switchyard/models/encoder_decoder.hpp>

namespace switchyard {
namespace detail {

/// Starts with one hypothesis for each prompt. The prompts must outlive it. See GeneratingModel.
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
        prompts_(prompts),
        context_(context),
        cache_(weights.decoder.blocks.size(), key_form(weights.decoder.blocks[0].self_attention),
               prompts.layout.sequences(), most_hypotheses) {
    if (!options_.decoder_only) encode();
  }

  [[nodiscard]] std::span<const Token> opening(Index prompt) const {
    if (!options_.decoder_only) return {&options_.tokens.start, 1};
    const Range rows = prompts_.layout.rows_of(prompt);
    return {prompts_.ids.data() + rows.begin, prompts_.ids.data() + rows.end};
  }
  [[nodiscard]] std::optional<Index> max_positions() const { return options_.max_positions; }

  MatrixView<Real> start() {
    latest_.clear();
    for (Index prompt = 0; prompt < cache_.texts(); ++prompt) {
      require(!opening(prompt).empty(), "generate", "prompt ", prompt, " has no token to continue");
      latest_.add(opening(prompt));
    }
    require(!options_.decoder_only || prompts_.layout.tokens() == prompts_.layout.rows(), "generate",
            "a prompt to be continued cannot have padding between its tokens");
    read_latest();
    if (options_.decoder_only) prompt_routing_ = decoder_.stack.routing;
    return logits_;
  }

  MatrixView<Real> step(std::span<const Token> tokens) {
    latest_.clear();
    for (const Token& token : tokens) latest_.add({&token, 1});
    read_latest();
    return logits_;
  }

  void select(const List<Index>& parents) { cache_.select(parents, context_); }
  [[nodiscard]] const List<LayerRouting>& prompt_routing() const { return prompt_routing_; }

 private:
  static KeyForm key_form(const AttentionWeights& attention) {
    return {attention.k.rows() / attention.d_kv, attention.d_kv,
            attention.is_packed_narrow() ? DType::bfloat16 : dtype_of<Scalar>()};
  }

  void encode() {
    SidePass<Scalar> encoder;
    side_forward<Scalar>(weights_, options_, Side::encoder, prompts_.ids, {&prompts_.layout}, evaluation,
                         Keep::results, encoder, context_);
    prompt_routing_ = std::move(encoder.stack.routing);
    cache_.attend_to(prompts_.layout);
    AttentionPass<Scalar> projected;
    for (Index i = 0; i < weights_.decoder.blocks.size(); ++i) {
      project(Projected::keys_and_values, weights_.decoder.blocks[i].cross_attention, {}, encoder.states,
              prompts_.layout, projected, context_);
      cache_.block(i).memory = {key_form(weights_.decoder.blocks[i].cross_attention), projected.seen,
                                context_};
    }
  }

  /// Only the last token of each hypothesis goes through the head.
  void read_latest() {
    side_forward<Scalar>(weights_, options_, Side::decoder, latest_.ids,
                         {.layout = &latest_.layout, .cache = &cache_, .wanted = WantedRows::last},
                         evaluation, Keep::results, decoder_, context_);
    Scratch scratch = context_.scratch();
    const auto last = scratch.matrix<Scalar>(cache_.texts(), options_.block.d_model);
    for (Index h = 0; h < last.rows; ++h)
      std::copy_n(decoder_.states.row(latest_.layout.rows_of(h).end - 1), last.cols, last.row(h));
    kernels::linear_forward(weights_.head(), last, logits_.reuse_as(last.rows, options_.vocabulary),
                            context_);
  }

  const ModelWeights& weights_;
  ModelOptions options_;
  const TokenSequences& prompts_;
  Context& context_;
  KeyValueCache cache_;
  List<LayerRouting> prompt_routing_;
  TokenSequences latest_;
  SidePass<Scalar> decoder_;
  Matrix<Real> logits_;
};

}  // namespace detail

template <ActivationScalar Scalar>
detail::Decoding<Scalar> start_decoding(const EncoderDecoder<Scalar>& model, const TokenSequences& prompts,
                                        const GenerateOptions& how, Context& context) {
  ModelOptions options = model.options();
  options.block.routing = how.routing_from(options.block.routing);
  for (StackOptions* stack : {&options.encoder, &options.decoder}) {
    for (auto& [block, capacity] : stack->capacities) capacity = how.capacity_from(capacity);
  }
  return {model.weights(), std::move(options), prompts,
          checked_product(prompts.layout.sequences(), how.beams), context};
}

}  // namespace switchyard
