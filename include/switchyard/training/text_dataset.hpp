// Pre-training examples: a corpus cut into windows that do not overlap, each tokenized and span-corrupted
// when it is asked for.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

#include <switchyard/io/tokenizer.hpp>
#include <switchyard/training/data/corpus.hpp>
#include <switchyard/training/data/hold_out.hpp>
#include <switchyard/training/data/span_corruption.hpp>
#include <switchyard/training/data/unknown_text.hpp>

namespace switchyard {
namespace detail {

class TextWindows {
 public:
  TextWindows(Corpus corpus, Tokenizer tokenizer, Index most_tokens)
      : corpus_(std::move(corpus)),
        tokenizer_(std::move(tokenizer)),
        most_tokens_(most_tokens),
        bytes_(most_tokens) {
    if (tokenizer_.is_bytes()) return;
    // Windows aim a little short, so that few have to be cut off.
    const std::string sample = corpus_.sample(Index{1} << 17);
    List<Token> tokens;
    tokenizer_.append_plain(sample, tokens);
    require(!tokens.empty(), "text", "the tokenizer finds no token in it");
    bytes_ = std::max<Index>(1, most_tokens * std::ssize(sample) * 9 / (tokens.size() * 10));
  }

  [[nodiscard]] Index size() const { return ceil_div(corpus_.size(), bytes_); }

  [[nodiscard]] List<Token> tokens(Index window, RandomStream noise) const {
    const Index reach = tokenizer_.is_bytes() ? 0 : std::min<Index>(bytes_ / 2, 32);
    const std::string text = corpus_.read(run_from(window * bytes_, bytes_ + reach, corpus_.size()));
    const Index begin = window == 0 ? 0 : boundary(text, 0, reach);
    List<Token> tokens;
    tokenizer_.append_plain({text.begin() + begin, text.begin() + boundary(text, bytes_, reach)}, tokens,
                            window > 0);
    // A window of unusually dense text does not fit, and gives another stretch each time.
    const Index excess = std::max<Index>(0, tokens.size() - most_tokens_);
    tokens.erase(tokens.begin(), tokens.begin() + noise.below(excess + 1, 0));
    tokens.resize(std::min(tokens.size(), most_tokens_));
    return tokens;
  }

 private:
  /// The first space within `reach` of `from`, or failing that the start of a character. Neighbouring windows
  /// agree on it, so no word is cut in two or read twice.
  static Index boundary(const std::string& text, Index from, Index reach) {
    const auto begin = text.begin() + std::min(std::ssize(text), from);
    const auto end = text.begin() + std::min(std::ssize(text), from + reach);
    auto found = std::find_if(begin, end, [](char c) { return c == ' ' || c == '\n'; });
    if (found == end) found = std::find_if(begin, end, [](char c) { return (c & 0xC0) != 0x80; });
    return found - text.begin();
  }

  Corpus corpus_;
  Tokenizer tokenizer_;
  Index most_tokens_;
  Index bytes_;
};

inline SpanCorruption::Markers markers_of(const Tokenizer& tokenizer) {
  require(
      tokenizer.sentinels() > 0, "span corruption",
      "the tokenizer has no sentinels, such as <extra_id_0>: use one that has, or pairs in place of text");
  const std::optional<Token> end = tokenizer.end_id();
  if (!end)
    fail("span corruption", "the tokenizer has no end token: name an eos_token in its tokenizer_config.json");
  SpanCorruption::Markers markers{{}, *end};
  for (Index i = 0; i < tokenizer.sentinels(); ++i) markers.sentinels.push_back(tokenizer.sentinel(i));
  return markers;
}

inline Tokenizer trained_on_sample(const Corpus& corpus, Index pieces,
                                   decltype(&Tokenizer::train_for_decoder) train) {
  const std::string sample = corpus.sample(LineSample::most_bytes);
  return train(std::array{std::string_view(sample)}, pieces);
}

}  // namespace detail

/// A SentencePiece model of about `pieces` pieces, learned from at most 8 MB spread over the corpus.
inline Tokenizer train_tokenizer(const Corpus& corpus, Index pieces) {
  return detail::trained_on_sample(corpus, pieces, Tokenizer::train);
}

/// The same for a decoder-only model, as Tokenizer::train_for_decoder() makes it.
inline Tokenizer train_decoder_tokenizer(const Corpus& corpus, Index pieces) {
  return detail::trained_on_sample(corpus, pieces, Tokenizer::train_for_decoder);
}

/// Counted on at most 512 KB spread over the corpus.
inline UnknownText unknown_text(const Corpus& corpus, const Tokenizer& tokenizer) {
  const std::string sample = corpus.sample(Index{1} << 19);
  List<Token> ids;
  tokenizer.append_plain(sample, ids);
  UnknownText unknown;
  unknown.add(sample, ids, tokenizer);
  return unknown;
}

/// Inputs have at most `input_length` tokens, and with bytes all but the last have exactly that many.
inline Dataset span_corruption_dataset(Corpus corpus, const Tokenizer& tokenizer, Index input_length,
                                       const SpanCorruption& corruption = {},
                                       IfUnknown if_unknown = IfUnknown::refuse) {
  const Index raw = corruption.raw_length(input_length);
  const SpanCorruption::Markers markers = detail::markers_of(tokenizer);
  require(corruption.lengths(raw).spans <= tokenizer.sentinels(), "span corruption", "an input length of ",
          input_length, " needs ", corruption.lengths(raw).spans, " sentinels, but the tokenizer has ",
          tokenizer.sentinels());
  if (if_unknown == IfUnknown::refuse) unknown_text(corpus, tokenizer).require_small("the text");

  RandomStream fingerprint = RandomStream(corpus.fingerprint())
                                 .at(raw)
                                 .at(corruption.lengths(raw).noise)
                                 .at(corruption.lengths(raw).spans)
                                 .at(tokenizer.size());
  // The size says where T5's own sentinels are, and stored runs have fingerprints without them.
  if (markers.sentinels[0] != tokenizer.size() - 1) fingerprint = fingerprint.at(markers.sentinels[0]);
  const auto windows = std::make_shared<const detail::TextWindows>(std::move(corpus), tokenizer, raw);

  for (const Token token : windows->tokens(windows->size() / 2, {})) fingerprint = fingerprint.at(token);
  const auto add = [windows, corruption, markers](Index example, RandomStream noise, Batch& batch) {
    corruption.add_to(batch, windows->tokens(example, noise.at("stretch")), markers, noise);
  };
  return {windows->size(), add, fingerprint.bits(windows->size())};
}

}  // namespace switchyard
