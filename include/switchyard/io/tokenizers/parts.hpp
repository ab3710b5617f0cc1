// All that a Tokenizer holds, as the readers make it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

#include <switchyard/io/tokenizers/decoder.hpp>
#include <switchyard/io/tokenizers/encoder.hpp>

namespace switchyard::detail {

/// What save() writes.
struct SavedTokenizer {
  nlohmann::json config;
  std::map<std::string, std::string> other_files{};  ///< Their contents, by name.
  std::optional<std::string> transformers_mismatch{};
};

struct TokenizerParts {
  TokenizerParts(const TokenTable& tokens, SpecialIds special_ids, EncodingSteps steps, Spellings spellings,
                 SavedTokenizer files)
      : size(tokens.size()),
        is_bytes(steps.is_byt5),
        special(std::move(special_ids)),
        encoder(std::move(steps), tokens, special.unknown),
        decoder(std::move(spellings), tokens, special),
        saved(std::move(files)) {}

  Index size;
  bool is_bytes;
  SpecialIds special;
  Encoder encoder;
  Decoder decoder;
  SavedTokenizer saved;
};

}  // namespace switchyard::detail
