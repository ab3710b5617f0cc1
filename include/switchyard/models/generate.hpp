// Text from a model: greedy decoding, beam search or sampling, for a batch of prompts.
#pragma once

#include <cstdint>
#include <span>
#include <type_traits>

#include <switchyard/models/decoding/encoder_decoder_steps.hpp>
#include <switchyard/models/decoding/search.hpp>

namespace switchyard {

/// A Module for which start_decoding() gives an object with these calls. It has one hypothesis for each
/// prompt at first, and both start() and step() return the logits [hypotheses, vocabulary] of the next token.
template <class Model>
concept GeneratingModel =
    requires(const Model& model, const TokenSequences& prompts, Context& context,
             decltype(start_decoding(model, prompts, GenerateOptions{}, context))& decoding) {
      typename std::remove_reference_t<decltype(decoding)>::Real;  // of the logits
      model.options().vocabulary;
      model.options().tokens.end;
      decoding.opening(Index{});  // what the decoder reads before it generates: a start token, or the prompt
      decoding.max_positions();   // how many tokens the decoder can read in all, if there is a limit
      decoding.start();           // reads the openings
      decoding.step(List<Token>{});    // reads a token for each hypothesis
      decoding.select(List<Index>{});  // says which hypothesis each of the next ones continues
      decoding.prompt_routing();       // what the Switch layers did with the prompts
    };

enum class FinishReason : std::uint8_t {
  stop,   ///< The model ended the text.
  length  ///< The text was cut at a limit, be it with a forced last token.
};

inline const char* name_of(FinishReason reason) { return reason == FinishReason::stop ? "stop" : "length"; }

struct Generated {
  List<List<Token>> tokens;  ///< For each prompt. They end with the end token unless they were cut off.
  List<LayerRouting>
      prompt_routing;  ///< The Switch layers that read the prompts. A decoding step drops nothing.
  List<FinishReason> finish_reasons{};  ///< For each prompt.

  /// How often a Switch layer had no slot for a prompt's token.
  [[nodiscard]] Index dropped_from_prompts() const {
    Index dropped = 0;
    for (const LayerRouting& layer : prompt_routing) dropped += layer.statistics.dropped();
    return dropped;
  }
};

/// Any number of threads may generate from one model at once, each with its own context.
template <GeneratingModel Model>
Generated generate(const Model& model, const TokenSequences& prompts, const GenerateOptions& options,
                   Context& context) {
  options.validate();
  model.require_share_of(context);
  require_unchanged(model.weights());
  auto decoding = start_decoding(model, prompts, options, context);
  const detail::TokenRules rules(options, model.options().vocabulary, model.options().tokens,
                                 decoding.max_positions());
  Generated generated{
      options.beams > 1 ? detail::search_beams(decoding, prompts.layout.sequences(), options, rules, context)
                        : detail::extend_each(decoding, prompts, options, rules, context),
      decoding.prompt_routing()};
  for (Index prompt = 0; prompt < generated.tokens.size(); ++prompt) {
    const List<Token>& text = generated.tokens[prompt];
    const bool is_forced =
        options.forced_last_token && text.size() == rules.most_tokens(decoding.opening(prompt));
    generated.finish_reasons.push_back(
        rules.special().is_end(text.back()) && !is_forced ? FinishReason::stop : FinishReason::length);
  }
  require_unchanged(model.weights());
  return generated;
}

/// For one prompt, on all processors.
template <GeneratingModel Model>
List<Token> generate(const Model& model, std::span<const Token> prompt, const GenerateOptions& options = {}) {
  TokenSequences prompts;
  prompts.add(prompt);
  Context context;
  return generate(model, prompts, options, context).tokens[0];
}

}  // namespace switchyard
