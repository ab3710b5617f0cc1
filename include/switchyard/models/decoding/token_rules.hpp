// The penalties, bans and forced tokens of GenerateOptions, applied to the logits of one step.
#pragma once

#include <algorithm>
#include <optional>
#include <span>

#include <switchyard/kernels/rows/softmax.hpp>
#include <switchyard/models/decoding/options.hpp>

namespace switchyard::detail {

/// Only a forced token costs a pass over the vocabulary. As in transformers, the rules count the opening,
/// which the decoder reads before it generates, as a part of the text.
class TokenRules {
 public:
  TokenRules(const GenerateOptions& options, Index vocabulary, const SpecialTokens& special,
             std::optional<Index> max_positions = {})
      : options_(options), vocabulary_(vocabulary), special_(special), max_positions_(max_positions) {
    const auto require_known = [&](Token token, const char* kind) {
      require(token >= 0 && token < vocabulary, "generate", "the ", kind, " token ", token,
              " is outside the vocabulary of ", vocabulary);
    };
    for (const auto& token : {options.forced_first_token, options.forced_last_token}) {
      if (token) require_known(*token, "forced");
    }
    for (const Token token : options.banned_first_tokens) require_known(token, "banned");
    for (const List<Token>& sequence : options.banned_sequences) {
      for (const Token token : sequence) require_known(token, "banned");
    }
  }

  [[nodiscard]] const SpecialTokens& special() const { return special_; }

  /// How many tokens may follow `opening`. The last one is not read, and so needs no position.
  [[nodiscard]] Index most_tokens(std::span<const Token> opening) const {
    const Index taken = std::ssize(opening);
    options_.require_room_after(taken, "generate");
    const Index most = options_.most_after(taken);
    return max_positions_ ? std::min(most, *max_positions_ + 1 - taken) : most;
  }

  /// `generated` is the text so far. The rules act on the scores `logits − shift`: a beam search penalises
  /// log-probabilities, and the other methods the logits themselves.
  template <class Real>
  void apply(std::span<const Token> opening, const List<Token>& generated, Real* logits,
             Real shift = 0) const {
    constexpr Real banned = kernels::hidden_score<Real>;
    if (const std::optional<Token> token = forced_at(generated.size(), most_tokens(opening))) {
      std::fill_n(logits, vocabulary_, banned);
      logits[*token] = shift;
      return;
    }
    if (reads_text()) {
      List<Token> text = generated;
      text.insert(text.begin(), opening.begin(), opening.end());
      if (options_.repetition_penalty != 1) penalize(text, logits, shift);
      const Index size = options_.no_repeat_ngram_size;
      for (Index start = 0; size > 0 && size <= text.size() - start; ++start)
        ban_completion(std::span(&text[start], static_cast<std::size_t>(size)), text, logits);
      for (const List<Token>& sequence : options_.banned_sequences) ban_completion(sequence, text, logits);
    }
    if (generated.size() < options_.fewest_after(std::ssize(opening))) {
      const auto ban = [&](Token end) {
        if (end >= 0 && end < vocabulary_) logits[end] = banned;
      };
      ban(special_.end);
      std::ranges::for_each(special_.other_ends, ban);
    }
    if (generated.size() == (options_.forced_first_token ? 1 : 0)) {
      for (const Token token : options_.banned_first_tokens) logits[token] = banned;
    }
  }

 private:
  [[nodiscard]] bool reads_text() const {
    return options_.repetition_penalty != 1 || options_.no_repeat_ngram_size > 0 ||
           !options_.banned_sequences.empty();
  }

  [[nodiscard]] std::optional<Token> forced_at(Index position, Index most) const {
    if (options_.forced_last_token && position + 1 == most) return options_.forced_last_token;
    return position == 0 ? options_.forced_first_token : std::nullopt;
  }

  /// Each token is penalised once, however often it came.
  template <class Real>
  void penalize(List<Token> tokens, Real* logits, Real shift) const {
    std::ranges::sort(tokens);
    tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
    const double penalty = options_.repetition_penalty;
    const double largest = kernels::hidden_score<Real> / -2;  // so that no penalty overflows or becomes a ban
    for (const Token token : tokens) {
      const double score = logits[token] - shift;
      logits[token] = static_cast<Real>(
          std::clamp(score < 0 ? score * penalty : score / penalty, -largest, largest) + shift);
    }
  }

  /// Bans the last token of `sequence` if `text` ends with the others.
  template <class Real>
  static void ban_completion(std::span<const Token> sequence, std::span<const Token> text, Real* logits) {
    const auto start = sequence.first(sequence.size() - 1);
    if (start.size() <= text.size() && std::ranges::equal(start, text.last(start.size())))
      logits[sequence.back()] = kernels::hidden_score<Real>;
  }

  const GenerateOptions& options_;
  Index vocabulary_;
  const SpecialTokens& special_;
  std::optional<Index> max_positions_;
};

[[noreturn]] inline void fail_for_lack_of_tokens() {
  fail("generate", "every token is banned: lower min_new_tokens, or allow more tokens or repeats");
}

}  // namespace switchyard::detail
