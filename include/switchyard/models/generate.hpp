// Text from a model: greedy decoding, beam search or sampling, for a batch of prompts.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>

#include <switchyard/models/decoding/beam_search.hpp>
#include <switchyard/models/decoding/hypotheses.hpp>
#include <switchyard/models/decoding/options.hpp>
#include <switchyard/models/decoding/sampling.hpp>
#include <switchyard/models/decoding/token_rules.hpp>

namespace switchyard {

enum class FinishReason : std::uint8_t {
  stop,   ///< The model ended the text.
  length  ///< The text was cut at `max_new_tokens`, be it with a forced last token.
};

inline const char* name_of(FinishReason reason) { return reason == FinishReason::stop ? "stop" : "length"; }

struct Generated {
  List<List<Token>> tokens;  ///< For each prompt. They end with `end_token` unless they were cut off.
  List<LayerRouting> prompt_routing;    ///< The encoder's Switch layers. A decoding step drops nothing.
  List<FinishReason> finish_reasons{};  ///< For each prompt.

  /// How often a Switch layer had no slot for a prompt's token.
  [[nodiscard]] Index dropped_from_prompts() const {
    Index dropped = 0;
    for (const LayerRouting& layer : prompt_routing) dropped += layer.statistics.dropped();
    return dropped;
  }
};

namespace detail {

/// Prompts never compete for slots, so a result does not depend on the rest of the batch.
inline ModelOptions for_generation(ModelOptions options, const std::optional<Capacity>& capacity) {
  RoutingOptions& routing = options.block.routing;
  const Capacity own = routing.capacity_in(evaluation);
  routing.evaluation_capacity = capacity.value_or(own.kind() == Capacity::Kind::slots ? own : dropless());
  routing.group = Group::sequence;
  routing.fixed_shape = false;
  return options;
}

inline List<RandomStream> sampling_streams(const TokenSequences& prompts, const Sampling& sampling) {
  const TokenLayout& layout = prompts.layout;
  require(sampling.variants.empty() || sampling.variants.size() == layout.sequences(), "sampling",
          "expected ", layout.sequences(), " variants, got ", sampling.variants.size());
  List<RandomStream> streams;
  std::map<std::uint64_t, Index> seen;
  for (Index p = 0; p < layout.sequences(); ++p) {
    RandomStream stream(sampling.seed);
    for (Index row = layout.rows_of(p).begin; row < layout.rows_of(p).end; ++row) {
      if (layout.is_real(row)) stream = stream.at(prompts.ids[row]);
    }
    streams.push_back(
        stream.at("variant").at(sampling.variants.empty() ? seen[stream.key()]++ : sampling.variants[p]));
  }
  return streams;
}

/// Each row's logsumexp, which also shows whether the model has overflowed.
template <class Real>
List<Real> checked_logsumexp(MatrixView<Real> logits, Context& context) {
  List<Real> logsumexp(logits.rows);
  context.for_each_row(logits.rows, logits.cols, [&](Index row) {
    logsumexp[row] = kernels::logsumexp_row(context.isa(), logits.row(row), logits.cols);
    if (!is_finite(logsumexp[row]))
      throw NotFinite("generate: the model's logits are not finite: check its weights");
  });
  return logsumexp;
}

/// One hypothesis for each prompt, extended greedily or by sampling.
template <class Scalar>
List<List<Token>> extend_each(Decoding<Scalar>& decoding, const TokenSequences& prompts,
                              const GenerateOptions& options, const TokenRules& rules, Context& context) {
  const List<RandomStream> streams =
      options.sampling ? sampling_streams(prompts, *options.sampling) : List<RandomStream>();
  List<List<Token>> texts(prompts.layout.sequences());
  List<Index> unfinished(texts.size());
  std::iota(unfinished.begin(), unfinished.end(), 0);
  List<Token> latest(texts.size(), pad_token);
  for (Index position = 0; position < options.max_new_tokens && !unfinished.empty(); ++position) {
    const auto logits = decoding.step(latest);
    checked_logsumexp(logits, context);
    context.parallel_for(logits.rows, [&](Index h, Index /*worker*/) {
      auto* row = logits.row(h);
      rules.apply(texts[unfinished[h]], row);
      latest[h] = options.sampling
                      ? sample(row, logits.cols, *options.sampling, streams[unfinished[h]].uniform(position))
                      : std::max_element(row, row + logits.cols) - row;
    });
    List<Index> kept;
    for (Index h = 0; h < logits.rows; ++h) {
      if (is_banned(logits(h, latest[h]))) fail_for_lack_of_tokens();
      texts[unfinished[h]].push_back(latest[h]);
      if (options.on_token) options.on_token(unfinished[h], latest[h]);
      if (latest[h] == end_token) continue;
      unfinished[kept.size()] = unfinished[h];
      latest[kept.size()] = latest[h];
      kept.push_back(h);
    }
    unfinished.resize(kept.size());
    latest.resize(kept.size());
    decoding.select(kept);
  }
  return texts;
}

template <class Scalar>
List<List<Token>> search_beams(Decoding<Scalar>& decoding, Index prompts, const GenerateOptions& options,
                               const TokenRules& rules, Context& context) {
  using Search = BeamSearch<RealOf<Scalar>>;
  List<Search> searches(prompts, Search(options));
  List<Token> latest(prompts, pad_token);
  while (!latest.empty()) {
    const auto logits = decoding.step(latest);
    const auto logsumexp = checked_logsumexp(logits, context);
    List<Index> parents;
    latest.clear();
    Index first = 0;
    for (Search& search : searches) {
      const Index rows = search.live().size();
      if (rows == 0) continue;
      for (Index b = 0; b < rows; ++b)
        rules.apply(search.live()[b].tokens, logits.row(first + b), logsumexp[first + b]);
      search.advance(logits.slice({first, first + rows}), &logsumexp[first]);
      for (const auto& beam : search.live()) {
        parents.push_back(first + beam.parent);
        latest.push_back(beam.tokens.back());
      }
      first += rows;
    }
    decoding.select(parents);
  }
  List<List<Token>> texts;
  for (const Search& search : searches) {
    if (search.best().empty()) fail_for_lack_of_tokens();
    for (const Token token : search.best()) {
      if (options.on_token) options.on_token(texts.size(), token);
    }
    texts.push_back(search.best());
  }
  return texts;
}

inline FinishReason finish_reason(const List<Token>& text, const GenerateOptions& options) {
  const bool is_forced = options.forced_last_token && text.size() == options.max_new_tokens;
  return text.back() == end_token && !is_forced ? FinishReason::stop : FinishReason::length;
}

}  // namespace detail

/// Any number of threads may generate from one model at once, each with its own context.
template <ActivationScalar Scalar>
Generated generate(const EncoderDecoder<Scalar>& model, const TokenSequences& prompts,
                   const GenerateOptions& options, Context& context) {
  options.validate();
  const detail::TokenRules rules(options, model.options().vocabulary);
  const Index count = prompts.layout.sequences();
  model.require_share_of(context);
  require_unchanged(model.weights());
  detail::Decoding<Scalar> decoding(model.weights(),
                                    detail::for_generation(model.options(), options.capacity), prompts,
                                    checked_product(count, options.beams), context);
  Generated generated{options.beams > 1 ? detail::search_beams(decoding, count, options, rules, context)
                                        : detail::extend_each(decoding, prompts, options, rules, context),
                      decoding.prompt_routing()};
  for (const List<Token>& text : generated.tokens)
    generated.finish_reasons.push_back(detail::finish_reason(text, options));
  require_unchanged(model.weights());
  return generated;
}

/// For one prompt, on all processors.
template <ActivationScalar Scalar>
List<Token> generate(const EncoderDecoder<Scalar>& model, std::span<const Token> prompt,
                     const GenerateOptions& options = {}) {
  TokenSequences prompts;
  prompts.add(prompt);
  Context context;
  return generate(model, prompts, options, context).tokens[0];
}

}  // namespace switchyard
