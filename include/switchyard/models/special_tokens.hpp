// The ids that mean something to a model itself.
#pragma once

#include <algorithm>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/layers/embedding.hpp>

namespace switchyard {

// T5's ids, which the tokenizers that we make have too. A checkpoint or its tokenizer may name others.
inline constexpr Token pad_token = 0;
inline constexpr Token end_token = 1;

/// In place of an id that a model does not have.
inline constexpr Token no_token = -1;

struct SpecialTokens {
  Token pad = pad_token;     ///< An encoder-decoder reads it in place of an ignored label.
  Token start = pad_token;   ///< An encoder-decoder reads it first. In a decoder-only model it is BOS.
  Token end = end_token;     ///< It ends a generated text,
  List<Token> other_ends{};  ///< as do these.

  [[nodiscard]] bool is_end(Token token) const {
    return token == end || std::ranges::contains(other_ends, token);
  }
};

}  // namespace switchyard
