// Examples for a decoder-only model: a corpus's tokens, cut into windows that do not overlap.
#pragma once

#include <algorithm>
#include <memory>
#include <string>

#include <switchyard/training/text_dataset.hpp>

namespace switchyard {
namespace detail {

/// The tokens of a corpus by their number. It counts them once, and then tokenizes what is asked for again.
class CorpusTokens {
 public:
  CorpusTokens(Corpus corpus, Tokenizer tokenizer)
      : corpus_(std::move(corpus)), tokenizer_(std::move(tokenizer)) {
    constexpr Index stretch_bytes = 8192;
    while (starts_.back().byte < corpus_.size())
      count({starts_.back().byte, seam_after(starts_.back().byte + stretch_bytes)});
  }

  [[nodiscard]] Index size() const { return starts_.back().token; }

  [[nodiscard]] List<Token> read(Range tokens) const {
    const auto first = std::ranges::upper_bound(starts_, tokens.begin, {}, &Start::token) - 1;
    const auto last = std::ranges::lower_bound(first, starts_.end(), tokens.end, {}, &Start::token);
    const std::string text = corpus_.read({first->byte, last->byte});
    List<Token> ids;
    for (auto part = first; part != last; ++part) append(text, first->byte, {part->byte, part[1].byte}, ids);
    ids.resize(tokens.end - first->token);
    ids.erase(ids.begin(), ids.end() - tokens.size());
    return ids;
  }

 private:
  struct Start {
    Index byte = 0;
    Index token = 0;
  };

  /// `text` is the corpus from byte `origin` on.
  void append(std::string_view text, Index origin, Range bytes, List<Token>& ids) const {
    tokenizer_.append_bare({text.begin() + (bytes.begin - origin), text.begin() + (bytes.end - origin)}, ids,
                           bytes.begin > 0);
  }

  /// The first `gap` between two letters from `from` on, or else the text's size.
  static Index gap_between_words(std::string_view text, Index from, char gap) {
    const auto is_letter = [&](Index i) {
      const auto code = static_cast<unsigned char>(text.begin()[i]);
      return code >= 0x80 || ((code | 0x20) >= 'a' && (code | 0x20) <= 'z');
    };
    for (Index i = from; i + 1 < std::ssize(text); ++i) {
      if (text.begin()[i] == gap && is_letter(i - 1) && is_letter(i + 1)) return i;
    }
    return std::ssize(text);
  }

  /// No token spans a single space between two words, so a text cut there gives the ids of the whole. Failing
  /// that, it is cut behind a line, or at the start of a character.
  [[nodiscard]] Index seam_after(Index byte) const {
    constexpr Index reach = 2048;
    if (byte + reach >= corpus_.size()) return corpus_.size();
    const std::string text = corpus_.read({byte, byte + reach});
    if (const Index space = gap_between_words(text, 1, ' '); space < reach) return byte + space;
    if (const Index line = gap_between_words(text, 1, '\n'); line < reach) return byte + line + 1;
    Index i = 0;
    while (i < 3 && (text.begin()[i] & 0xC0) == 0x80) ++i;
    return byte + i;
  }

  /// Where spaces allow it, a stretch is noted in short parts, so that a short example need not tokenize all
  /// of it. The notes take 3% of the text's size.
  void count(Range stretch) {
    constexpr Index part_bytes = 512;
    const std::string text = corpus_.read(stretch);
    List<Token> ids;
    while (starts_.back().byte < stretch.end) {
      const Start start = starts_.back();
      const Index end = stretch.begin + gap_between_words(text, start.byte - stretch.begin + part_bytes, ' ');
      ids.clear();
      append(text, stretch.begin, {start.byte, end}, ids);
      starts_.push_back({end, start.token + ids.size()});
    }
  }

  Corpus corpus_;
  Tokenizer tokenizer_;
  List<Start> starts_ = List<Start>(1);
};

}  // namespace detail

/// Each example but the last has `length` tokens, the tokenizer's BOS included, and all but its first are
/// labels.
inline Dataset next_token_dataset(Corpus corpus, const Tokenizer& tokenizer, Index length,
                                  IfUnknown if_unknown = IfUnknown::refuse) {
  const List<Token>& opening = tokenizer.opening();
  require(length >= 2 && length > opening.size() && length <= longest_sequence, "text",
          "the input length must be from 2 to ", longest_sequence, ", got ", length);
  if (if_unknown == IfUnknown::refuse) unknown_text(corpus, tokenizer).require_small("the text");
  RandomStream fingerprint =
      RandomStream(corpus.fingerprint()).at("next token").at(length).at(tokenizer.size());
  const auto tokens = std::make_shared<const detail::CorpusTokens>(std::move(corpus), tokenizer);
  const Index fresh = length - opening.size();
  // A last window of one token alone would have no label.
  const Index examples = ceil_div(tokens->size() - (opening.empty() ? 1 : 0), fresh);
  require(examples > 0, "text", "it is too short: there is no token to predict");

  for (const Token token : opening) fingerprint = fingerprint.at(token);
  for (const Token token : tokens->read(run_from(tokens->size() / 2, fresh, tokens->size())))
    fingerprint = fingerprint.at(token);
  const auto add = [tokens, opening, fresh](Index example, RandomStream /*noise*/, Batch& batch) {
    batch.add_continuation(opening, tokens->read(run_from(example * fresh, fresh, tokens->size())));
  };
  return {examples, add, fingerprint.bits(tokens->size())};
}

}  // namespace switchyard
