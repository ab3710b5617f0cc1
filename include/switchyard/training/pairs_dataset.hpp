// Fine-tuning examples: pairs of texts, tokenized once.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <utility>

#include <switchyard/io/tokenizer.hpp>
#include <switchyard/models/options.hpp>
#include <switchyard/training/data/hold_out.hpp>
#include <switchyard/training/data/unknown_text.hpp>
#include <switchyard/training/pairs/pairs_file.hpp>

namespace switchyard {

/// In tokens, the end token included.
struct PairLengths {
  Index input = 512;
  Index target = 128;
};

struct PairsDataset {
  Dataset dataset{};
  Index truncated = 0;  ///< Pairs that lost tokens on either side.
  UnknownText unknown_inputs{};
  UnknownText unknown_targets{};
};

/// What a decoder-only model reads of a prompt: any BOS, and no EOS.
inline List<Token> encode_prompt(const Tokenizer& tokenizer, std::string_view text) {
  List<Token> ids = tokenizer.encode_bare(text);
  ids.insert(ids.begin(), tokenizer.opening().begin(), tokenizer.opening().end());
  return ids;
}

namespace detail {

struct PairTokens {
  List<Token> input;
  List<Token> target;
};

/// Removes what `tokens` has beyond `most`, from `place` on. Returns whether there was any.
inline bool shorten(List<Token>& tokens, Index most, Index place) {
  const Index excess = tokens.size() - most;
  if (excess > 0) tokens.erase(tokens.begin() + place, tokens.begin() + place + excess);
  return excess > 0;
}

/// `tokenize(pair, made)` gives a pair's tokens and counts them in `made`. `add(batch, tokens)` makes them an
/// example.
PairsDataset tokenized_pairs(std::span<const TextPair> pairs, const PairLengths& most, IfUnknown if_unknown,
                             const auto& tokenize, auto add) {
  require(most.input >= 2 && most.target >= 2, "pairs",
          "the longest input and target must be at least 2 tokens, got ", most.input, " and ", most.target);
  const auto examples = std::make_shared<List<PairTokens>>();
  RandomStream fingerprint;
  List<std::uint64_t> digests;
  PairsDataset made;
  for (const TextPair& pair : pairs) {
    examples->push_back(tokenize(pair, made));
    const auto& [input, target] = examples->back();
    const auto after_tokens = [&](RandomStream hash) {
      for (const Token token : input) hash = hash.at(token);
      for (const Token token : target) hash = hash.at(token);
      return hash;
    };
    fingerprint = after_tokens(fingerprint);
    digests.push_back(after_tokens(RandomStream().at(input.size())).key());
  }
  if (if_unknown == IfUnknown::refuse) {
    made.unknown_inputs.require_small("the inputs");
    made.unknown_targets.require_small("the targets");
  }
  const auto add_example = [examples, add](Index i, RandomStream /*noise*/, Batch& batch) {
    add(batch, (*examples)[i]);
  };
  made.dataset = {.size = examples->size(),
                  .add = add_example,
                  .fingerprint = fingerprint.key(),
                  .digests = std::move(digests)};
  return made;
}

}  // namespace detail

/// For an encoder-decoder. A text that is too long loses its last tokens before the EOS.
inline PairsDataset pairs_dataset(std::span<const TextPair> pairs, const Tokenizer& tokenizer,
                                  const PairLengths& most = {}, IfUnknown if_unknown = IfUnknown::refuse) {
  require(!tokenizer.closing().empty(), "pairs",
          "an encoder-decoder needs a tokenizer that ends each text with EOS");
  const auto tokenize = [&](const TextPair& pair, PairsDataset& made) {
    detail::PairTokens tokens{tokenizer.encode(pair.input), tokenizer.encode(pair.target)};
    made.unknown_inputs.add(pair.input, {tokens.input.begin(), tokens.input.end() - 1}, tokenizer);
    made.unknown_targets.add(pair.target, {tokens.target.begin(), tokens.target.end() - 1}, tokenizer);
    const bool cut_input = detail::shorten(tokens.input, most.input, most.input - 1);
    const bool cut_target = detail::shorten(tokens.target, most.target, most.target - 1);
    made.truncated += cut_input || cut_target ? 1 : 0;
    return tokens;
  };
  return detail::tokenized_pairs(
      pairs, most, if_unknown, tokenize,
      [](Batch& batch, const detail::PairTokens& tokens) { batch.add(tokens.input, tokens.target); });
}

/// For a decoder-only model: the target follows the input with nothing between, and then comes the model's
/// end token. Only those two count in the loss. What is too long is cut away from where the two meet: an
/// input loses its first tokens after the BOS, and a target its last ones with the end token.
inline PairsDataset continuations_dataset(std::span<const TextPair> pairs, const Tokenizer& tokenizer,
                                          const ModelOptions& model, const PairLengths& most = {},
                                          IfUnknown if_unknown = IfUnknown::refuse) {
  const Token end = model.tokens.end;
  require(end != no_token, "pairs",
          "the model has no eos_token_id, and so could not learn where a target ends");
  const auto tokenize = [&](const TextPair& pair, PairsDataset& made) {
    detail::PairTokens tokens{encode_prompt(tokenizer, pair.input), {}};
    tokenizer.append_bare(pair.target, tokens.target, !pair.input.empty());
    made.unknown_inputs.add(pair.input, tokens.input, tokenizer);
    made.unknown_targets.add(pair.target, tokens.target, tokenizer);
    if (tokens.target.empty() || tokens.target.back() != end) tokens.target.push_back(end);
    const bool cut_input =
        detail::shorten(tokens.input, most.input, std::min(tokenizer.opening().size(), most.input));
    const bool cut_target = detail::shorten(tokens.target, most.target, most.target);
    made.truncated += cut_input || cut_target ? 1 : 0;
    model.require_positions(tokens.input.size() + tokens.target.size(),
                            concat("pair ", &pair - pairs.data() + 1));
    return tokens;
  };
  return detail::tokenized_pairs(pairs, most, if_unknown, tokenize,
                                 [](Batch& batch, const detail::PairTokens& tokens) {
                                   batch.add_continuation(tokens.input, tokens.target);
                                 });
}

}  // namespace switchyard
