// What a caller can ask of generate().
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include <switchyard/models/batch.hpp>
#include <switchyard/models/decoding/sampling.hpp>
#include <switchyard/routing/options.hpp>

namespace switchyard {

/// When a beam search stops, once it has as many finished texts as beams.
enum class EarlyStopping : std::uint8_t {
  heuristic,  ///< When no live beam beats the worst of them at its present length (transformers' false).
  at_once,    ///< transformers' true.
  never       ///< Only when no live beam could beat the worst of them at any length.
};

/// A number that knows whether it was set, or still has its default.
template <Index Default>
class Defaulted {
 public:
  Defaulted() = default;
  Defaulted(Index value) : value_(value) {}                    // NOLINT(google-explicit-constructor)
  operator Index() const { return value_.value_or(Default); }  // NOLINT(google-explicit-constructor)
  [[nodiscard]] bool is_set() const { return value_.has_value(); }

 private:
  std::optional<Index> value_;
};

struct GenerateOptions {
  Defaulted<64> max_new_tokens{};
  Index beams = 1;
  std::optional<Sampling> sampling{};  ///< Unset: the likeliest tokens.
  /// For each prompt alone. Unset: the model's own number of slots if it has one, and otherwise dropless.
  std::optional<Capacity> capacity{};
  /// Gets each token as soon as it is certain, which in a beam search is at the end.
  std::function<void(Index prompt, Token token)> on_token{};

  Defaulted<0> min_new_tokens{};  ///< This many come before the end token may.
  /// For each token already in the text, it divides a positive score and multiplies a negative one.
  double repetition_penalty = 1;
  Index no_repeat_ngram_size = 0;  ///< No run of this many tokens comes twice. 0 allows any.
  double length_penalty = 1;       ///< A finished beam scores its log-probability ÷ length^length_penalty.
  EarlyStopping early_stopping = EarlyStopping::heuristic;
  std::optional<Token> forced_first_token{};
  std::optional<Token> forced_last_token{};  ///< Of a text that reaches `max_new_tokens`.
  List<List<Token>> banned_sequences{};      ///< None of them occurs in a text.
  List<Token> banned_first_tokens{};         ///< They cannot be the first token that is not forced.
  /// Limits that also count what the decoder has read first: a decoder-only model's prompt, or a start token.
  /// Each gives way to its number of new tokens, if that is set.
  std::optional<Index> max_length{};
  Index min_length = 0;

  /// How many tokens may follow once the decoder has read `tokens`, and how many must.
  [[nodiscard]] Index most_after(Index tokens) const {
    return max_length && !max_new_tokens.is_set() ? *max_length - tokens : Index{max_new_tokens};
  }
  [[nodiscard]] Index fewest_after(Index tokens) const {
    return min_new_tokens.is_set() ? Index{min_new_tokens} : min_length - tokens;
  }

  [[nodiscard]] Capacity capacity_from(const Capacity& own) const {
    return capacity.value_or(own.kind() == Capacity::Kind::slots ? own : dropless());
  }

  /// The routing of generation, for a model whose own is `routing`. Prompts never compete for slots, so a
  /// result does not depend on the rest of the batch.
  [[nodiscard]] RoutingOptions routing_from(RoutingOptions routing) const {
    routing.evaluation_capacity = capacity_from(routing.capacity_in(evaluation));
    routing.group = Group::sequence;
    routing.fixed_shape = false;
    return routing;
  }

  void validate() const {
    constexpr Index most_beams = 4096;
    const char* limit = max_new_tokens.is_set() ? "max_new_tokens" : "max_length";
    require_positive(most_after(0), "generate", limit);
    require_sequence_length(most_after(0), limit);
    require(beams >= 1 && beams <= most_beams, "generate", "beams must be from 1 to ", most_beams, ", got ",
            beams);
    require(!sampling || beams == 1, "generate", "choose either sampling or beams");
    if (sampling) sampling->validate();
    require(min_new_tokens >= 0, "generate", "min_new_tokens must not be negative, got ", min_new_tokens);
    require(min_length >= 0, "generate", "min_length must not be negative, got ", min_length);
    require(is_finite(repetition_penalty) && repetition_penalty > 0, "generate",
            "repetition_penalty must be above 0, got ", repetition_penalty);
    require(no_repeat_ngram_size >= 0, "generate", "no_repeat_ngram_size must not be negative, got ",
            no_repeat_ngram_size);
    require(is_finite(length_penalty), "generate", "length_penalty must be finite, got ", length_penalty);
    for (const List<Token>& sequence : banned_sequences)
      require(!sequence.empty(), "generate", "a banned sequence must have a token");
  }

  /// For the tokens that the decoder reads before it generates.
  void require_room_after(Index tokens, std::string_view where) const {
    require(most_after(tokens) > 0, where, "a prompt of ", tokens,
            " tokens leaves no room under max_length, which is ", most_after(0),
            ": set max_new_tokens instead");
  }
};

}  // namespace switchyard
