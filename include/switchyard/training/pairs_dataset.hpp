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

inline PairsDataset pairs_dataset(std::span<const TextPair> pairs, const Tokenizer& tokenizer,
                                  const PairLengths& most = {}, IfUnknown if_unknown = IfUnknown::refuse) {
  require(most.input >= 2 && most.target >= 2, "pairs",
          "the longest input and target must be at least 2 tokens, got ", most.input, " and ", most.target);
  const auto examples = std::make_shared<List<std::pair<List<Token>, List<Token>>>>();
  RandomStream fingerprint;
  PairsDataset made;
  for (const TextPair& pair : pairs) {
    bool is_cut = false;
    const auto fitted = [&](const std::string& text, Index length, UnknownText& unknown) {
      List<Token> tokens = tokenizer.encode(text);
      unknown.add(text, {tokens.begin(), tokens.end() - 1}, tokenizer);
      is_cut = is_cut || tokens.size() > length;
      tokens.resize(std::min(tokens.size(), length));
      tokens.back() = end_token;
      for (const Token token : tokens) fingerprint = fingerprint.at(token);
      return tokens;
    };
    examples->push_back({fitted(pair.input, most.input, made.unknown_inputs),
                         fitted(pair.target, most.target, made.unknown_targets)});
    made.truncated += is_cut ? 1 : 0;
  }
  if (if_unknown == IfUnknown::refuse) {
    made.unknown_inputs.require_small("the inputs");
    made.unknown_targets.require_small("the targets");
  }
  const auto add = [examples](Index i, RandomStream /*noise*/, Batch& batch) {
    batch.add((*examples)[i].first, (*examples)[i].second);
  };
  made.dataset = {examples->size(), add, fingerprint.key()};
  return made;
}

}  // namespace switchyard
