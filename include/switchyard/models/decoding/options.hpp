// What a caller can ask of generate().
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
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

struct GenerateOptions {
  /// In place of a number of new tokens: the model's own length decides.
  static constexpr Index by_model = std::numeric_limits<Index>::min();

  Index max_new_tokens = 64;
  Index beams = 1;
  std::optional<Sampling> sampling{};  ///< Unset: the likeliest tokens.
  /// For each prompt alone. Unset: the model's own number of slots if it has one, and otherwise dropless.
  std::optional<Capacity> capacity{};
  /// Gets each token as soon as it is certain, which in a beam search is at the end.
  std::function<void(Index prompt, Token token)> on_token{};

  Index min_new_tokens = 0;  ///< This many come before the end token may.
  /// For each token already in the text, it divides a positive score and multiplies a negative one.
  double repetition_penalty = 1;
  Index no_repeat_ngram_size = 0;  ///< No run of this many tokens comes twice. 0 allows any.
  double length_penalty = 1;       ///< A finished beam scores its log-probability ÷ length^length_penalty.
  EarlyStopping early_stopping = EarlyStopping::heuristic;
  std::optional<Token> forced_first_token{};
  std::optional<Token> forced_last_token{};  ///< Of a text that reaches `max_new_tokens`.
  List<List<Token>> banned_sequences{};      ///< None of them occurs in a text.
  List<Token> banned_first_tokens{};         ///< They cannot be the first token that is not forced.
  /// A decoder-only model's max_length and min_length, which count the prompt. Each applies only while its
  /// number of new tokens is `by_model`, as read_generate_options() leaves it.
  Index model_max_length = 0;
  Index model_min_length = 0;

  /// How many tokens may follow once the decoder has read `tokens`, and how many must.
  [[nodiscard]] Index most_after(Index tokens) const {
    return max_new_tokens == by_model ? model_max_length - tokens : max_new_tokens;
  }
  [[nodiscard]] Index fewest_after(Index tokens) const {
    return min_new_tokens == by_model ? model_min_length - tokens : min_new_tokens;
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
    const char* limit = max_new_tokens == by_model ? "max_length" : "max_new_tokens";
    require_positive(most_after(0), "generate", limit);
    require_sequence_length(most_after(0), limit);
    require(beams >= 1 && beams <= most_beams, "generate", "beams must be from 1 to ", most_beams, ", got ",
            beams);
    require(!sampling || beams == 1, "generate", "choose either sampling or beams");
    if (sampling) sampling->validate();
    require(fewest_after(0) >= 0, "generate", min_new_tokens == by_model ? "min_length" : "min_new_tokens",
            " must not be negative, got ", fewest_after(0));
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
