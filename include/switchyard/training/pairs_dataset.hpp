// Fine-tuning examples: pairs of texts, tokenized once.
#pragma once

#include <memory>
#include <span>
#include <utility>

#include <switchyard/io/tokenizer.hpp>
#include <switchyard/training/data/dataset.hpp>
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

/// With `continuation_end`, the target continues the input and ends in that token. Without, each is a text of
/// its own.
inline PairsDataset tokenized_pairs(std::span<const TextPair> pairs, const Tokenizer& tokenizer,
                                    const PairLengths& most, IfUnknown if_unknown,
                                    std::optional<Token> continuation_end) {
  require(most.input >= 2 && most.target >= 2, "pairs",
          "the longest input and target must be at least 2 tokens, got ", most.input, " and ", most.target);
  const bool continues = continuation_end.has_value();
  require(continues || !tokenizer.closing().empty(), "pairs",
          "an encoder-decoder needs a tokenizer that ends each text with EOS");
  const auto examples = std::make_shared<List<std::pair<List<Token>, List<Token>>>>();
  RandomStream fingerprint;
  PairsDataset made;
  for (const TextPair& pair : pairs) {
    bool is_cut = false;
    // A text that is cut keeps its end token, if it has one.
    const auto fitted = [&](const std::string& text, List<Token> tokens, Index ends, Index length,
                            UnknownText& unknown) {
      unknown.add(text, {tokens.begin(), tokens.end() - ends}, tokenizer);
      if (tokens.size() > length) {
        is_cut = true;
        tokens.erase(tokens.begin() + length - ends, tokens.end() - ends);
      }
      for (const Token token : tokens) fingerprint = fingerprint.at(token);
      return tokens;
    };
    List<Token> target = continues ? tokenizer.encode_bare(pair.target) : tokenizer.encode(pair.target);
    if (continues && (target.empty() || target.back() != *continuation_end))
      target.push_back(*continuation_end);
    examples->push_back(
        {fitted(pair.input, continues ? encode_prompt(tokenizer, pair.input) : tokenizer.encode(pair.input),
                continues ? 0 : 1, most.input, made.unknown_inputs),
         fitted(pair.target, std::move(target), 1, most.target, made.unknown_targets)});
    made.truncated += is_cut ? 1 : 0;
  }
  if (if_unknown == IfUnknown::refuse) {
    made.unknown_inputs.require_small("the inputs");
    made.unknown_targets.require_small("the targets");
  }
  const auto add = [examples, continues](Index i, RandomStream /*noise*/, Batch& batch) {
    const auto& [input, target] = (*examples)[i];
    continues ? batch.add_continuation(input, target) : batch.add(input, target);
  };
  made.dataset = {examples->size(), add, fingerprint.key()};
  return made;
}

}  // namespace detail

/// For an encoder-decoder.
inline PairsDataset pairs_dataset(std::span<const TextPair> pairs, const Tokenizer& tokenizer,
                                  const PairLengths& most = {}, IfUnknown if_unknown = IfUnknown::refuse) {
  return detail::tokenized_pairs(pairs, tokenizer, most, if_unknown, std::nullopt);
}

/// For a decoder-only model: the target follows the input with nothing between, and then comes the model's
/// end token. Only those two count in the loss.
inline PairsDataset continuations_dataset(std::span<const TextPair> pairs, const Tokenizer& tokenizer,
                                          const SpecialTokens& special, const PairLengths& most = {},
                                          IfUnknown if_unknown = IfUnknown::refuse) {
  require(special.end != no_token, "pairs",
          "the model has no eos_token_id, and so could not learn where a target ends");
  return detail::tokenized_pairs(pairs, tokenizer, most, if_unknown, special.end);
}

}  // namespace switchyard
