// Token ids for a model, without the padding at their ends.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/core/token_layout.hpp>
#include <switchyard/layers/cross_entropy.hpp>
#include <switchyard/layers/embedding.hpp>
#include <switchyard/models/special_tokens.hpp>

namespace switchyard {

/// Attention takes time in the square of the length, so a sequence far beyond this would only seem to hang.
inline constexpr Index longest_sequence = 65'536;

inline void require_sequence_length(Index tokens, std::string_view operation) {
  require(tokens <= longest_sequence, operation, "a sequence may have at most ", longest_sequence,
          " tokens, got ", tokens);
}

/// Sequences of ids, one after another.
struct TokenSequences {
  List<Token> ids;  ///< [rows]
  TokenLayout layout;

  void clear(Index first_sequence = 0) {
    ids.clear();
    layout.clear(first_sequence);
  }

  /// In `mask`, 0 marks padding; empty means none. Padding between real tokens keeps its rows, since it
  /// counts in their distances.
  void add(std::span<const Token> sequence, std::span<const std::uint8_t> mask = {}) {
    require(mask.empty() || mask.size() == sequence.size(), "batch", "expected a mask of ", sequence.size(),
            " values, got ", mask.size());
    while (!mask.empty() && mask.back() == 0) {
      mask = mask.first(mask.size() - 1);
      sequence = sequence.first(mask.size());
    }
    while (!mask.empty() && mask.front() == 0) {
      mask = mask.subspan(1);
      sequence = sequence.subspan(1);
    }
    require_sequence_length(std::ssize(sequence), "input");
    ids.append_range(sequence);
    layout.add_sequence(std::ssize(sequence), mask.empty() ? nullptr : mask.data());
  }
};

/// What a model learns from: pairs of an input and its labels, or for a decoder-only model, continuations.
struct Batch {
  TokenSequences inputs;
  TokenSequences decoder_inputs;  ///< The labels, shifted right behind the start token or the prompt.
  List<Token> labels;             ///< One for each row of `decoder_inputs`, and of the logits.

  [[nodiscard]] Index size() const {
    return std::max(inputs.layout.sequences(), decoder_inputs.layout.sequences());
  }
  [[nodiscard]] Index tokens() const { return inputs.layout.tokens() + decoder_inputs.layout.tokens(); }

  /// `first_sequence` is as in TokenLayout::clear().
  void clear(Index first_sequence = 0) {
    inputs.clear(first_sequence);
    decoder_inputs.clear(first_sequence);
    labels.clear();
  }

  /// An ignored label is left out of the loss, and those behind the last real label are padding.
  void add(std::span<const Token> input, std::span<const Token> target,
           std::span<const std::uint8_t> input_mask = {}) {
    while (!target.empty() && target.back() == ignored_label) target = target.first(target.size() - 1);
    require_sequence_length(std::ssize(target), "target");
    inputs.add(input, input_mask);
    labels.append_range(target);
    Token previous = pad_token;
    for (const Token label : target) {
      decoder_inputs.ids.push_back(previous);
      previous = label == ignored_label ? pad_token : label;
    }
    decoder_inputs.layout.add_sequence(std::ssize(target));
  }

  /// For a decoder-only model, which reads `prompt` and then `target`. Each token of the target is a label
  /// for the token before it, so with an empty prompt all but the first are.
  void add_continuation(std::span<const Token> prompt, std::span<const Token> target) {
    const Index length = std::ssize(prompt) + std::ssize(target);
    require_sequence_length(length, "text");
    List<Token>& ids = decoder_inputs.ids;
    const Index first_label = ids.size() + std::ssize(prompt);
    ids.append_range(prompt);
    ids.append_range(target);
    for (Index next = labels.size() + 1; next <= ids.size(); ++next)
      labels.push_back(next >= first_label && next < ids.size() ? ids[next] : ignored_label);
    decoder_inputs.layout.add_sequence(length);
  }

  /// add() gives the decoder `pad_token` at the start and after an ignored label. A model calls this on its
  /// copy of the batch, to put its own ids there. Any other id that the caller has put there stays.
  void use(const SpecialTokens& special) {
    const TokenLayout& layout = decoder_inputs.layout;
    for (Index row = 0; row < std::min({labels.size(), decoder_inputs.ids.size(), layout.rows()}); ++row) {
      if (decoder_inputs.ids[row] != pad_token || !layout.is_real(row)) continue;
      if (layout.position_of(row) == 0) {
        decoder_inputs.ids[row] = special.start;
      } else if (labels[row - 1] == ignored_label) {
        decoder_inputs.ids[row] = special.pad;
      }
    }
  }

  /// From padded matrices, as transformers takes them: [batch, input length] twice, and [batch, label
  /// length].
  static Batch padded(MatrixView<const Token> input_ids, MatrixView<const Token> attention_mask,
                      MatrixView<const Token> labels) {
    require_shape(attention_mask.shape(), input_ids.shape(), "batch", "an attention mask");
    require_shape(labels.shape(), {input_ids.rows, labels.cols}, "batch", "labels");
    Batch batch;
    List<std::uint8_t> mask(input_ids.cols);
    for (Index s = 0; s < input_ids.rows; ++s) {
      for (Index i = 0; i < mask.size(); ++i) mask[i] = attention_mask(s, i) != 0 ? 1 : 0;
      batch.add({input_ids.row(s), input_ids.row(s) + input_ids.cols},
                {labels.row(s), labels.row(s) + labels.cols}, mask);
    }
    return batch;
  }
};

}  // namespace switchyard
