// The loops of generation: one hypothesis for each prompt, or a beam of them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>

#include <switchyard/core/context.hpp>
#include <switchyard/models/decoding/beam_search.hpp>
#include <switchyard/models/decoding/sampling.hpp>
#include <switchyard/models/decoding/token_rules.hpp>

namespace switchyard::detail {

inline RandomStream stream_of_prompt(const TokenSequences& prompts, Index prompt, std::uint64_t seed) {
  RandomStream stream(seed);
  for (Index row = prompts.layout.rows_of(prompt).begin; row < prompts.layout.rows_of(prompt).end; ++row) {
    if (prompts.layout.is_real(row)) stream = stream.at(prompts.ids[row]);
  }
  return stream;
}

/// The caller's, or else the number of equal prompts before each.
inline List<Index> variants_of(const TokenSequences& prompts, const Sampling& sampling) {
  const Index count = prompts.layout.sequences();
  require(sampling.variants.empty() || sampling.variants.size() == count, "sampling", "expected ", count,
          " variants, got ", sampling.variants.size());
  List<Index> variants = sampling.variants;
  std::map<std::uint64_t, Index> seen;
  while (variants.size() < count)
    variants.push_back(seen[stream_of_prompt(prompts, variants.size(), sampling.seed).key()]++);
  return variants;
}

inline List<RandomStream> sampling_streams(const TokenSequences& prompts, const Sampling& sampling) {
  List<RandomStream> streams;
  for (const Index variant : variants_of(prompts, sampling))
    streams.push_back(stream_of_prompt(prompts, streams.size(), sampling.seed).at("variant").at(variant));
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

/// Processes that share a batch serve each other's tokens, so all take a step while any has a hypothesis.
inline bool goes_on(Index hypotheses, Context& context) { return context.group().total(hypotheses) > 0; }

/// One hypothesis for each prompt, extended greedily or by sampling.
template <class Decoding>
List<List<Token>> extend_each(Decoding& decoding, const TokenSequences& prompts,
                              const GenerateOptions& options, const TokenRules& rules, Context& context) {
  const List<RandomStream> streams =
      options.sampling ? sampling_streams(prompts, *options.sampling) : List<RandomStream>();
  List<List<Token>> texts(prompts.layout.sequences());
  List<Index> unfinished(texts.size());
  std::ranges::iota(unfinished, 0);
  List<Token> latest(texts.size());
  for (Index position = 0; goes_on(unfinished.size(), context); ++position) {
    const auto logits = position == 0 ? decoding.start() : decoding.step(latest);
    checked_logsumexp(logits, context);
    context.parallel_for(logits.rows, [&](Index h, Index /*worker*/) {
      auto* row = logits.row(h);
      rules.apply(decoding.opening(unfinished[h]), texts[unfinished[h]], row);
      latest[h] = options.sampling ? sample(row, logits.cols, *options.sampling,
                                            streams[unfinished[h]].uniform(position), context.isa())
                                   : kernels::place_of_largest(row, logits.cols);
    });
    List<Index> kept;
    for (Index h = 0; h < logits.rows; ++h) {
      if (is_banned(logits(h, latest[h]))) fail_for_lack_of_tokens();
      texts[unfinished[h]].push_back(latest[h]);
      if (options.on_token) options.on_token(unfinished[h], latest[h]);
      if (rules.special().is_end(latest[h]) ||
          position + 1 == rules.most_tokens(decoding.opening(unfinished[h])))
        continue;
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

template <class Decoding>
List<List<Token>> search_beams(Decoding& decoding, Index prompts, const GenerateOptions& options,
                               const TokenRules& rules, Context& context) {
  using Search = BeamSearch<typename Decoding::Real>;
  List<Search> searches;
  for (Index prompt = 0; prompt < prompts; ++prompt)
    searches.emplace_back(options, rules.special(), rules.most_tokens(decoding.opening(prompt)));
  List<Token> latest(prompts);
  for (Index position = 0; goes_on(latest.size(), context); ++position) {
    const auto logits = position == 0 ? decoding.start() : decoding.step(latest);
    const auto logsumexp = checked_logsumexp(logits, context);
    List<Range> rows_of;
    for (const Search& search : searches) {
      const Index first = rows_of.empty() ? 0 : rows_of.back().end;
      rows_of.push_back({first, first + search.live().size()});
    }
    context.parallel_for(prompts, [&](Index prompt, Index /*worker*/) {
      Search& search = searches[prompt];
      const Range rows = rows_of[prompt];
      for (Index row = rows.begin; row < rows.end; ++row)
        rules.apply(decoding.opening(prompt), search.live()[row - rows.begin].tokens, logits.row(row),
                    logsumexp[row]);
      if (rows.size() > 0) search.advance(logits.slice(rows), &logsumexp[rows.begin]);
    });
    List<Index> parents;
    latest.clear();
    for (Index prompt = 0; prompt < prompts; ++prompt) {
      for (const auto& beam : searches[prompt].live()) {
        parents.push_back(rows_of[prompt].begin + beam.parent);
        latest.push_back(beam.tokens.back());
      }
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

}  // namespace switchyard::detail
