// The tokenizer that T5 has, and that we train: a SentencePiece model with padding, end and unknown as ids 0,
// 1 and 2, and sentinels that count down from the last id. SentencePiece encodes whole texts with it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <switchyard/io/tokenizers/parts.hpp>
#include <switchyard/io/tokenizers/pieces/transformers_mismatch.hpp>
#include <switchyard/io/tokenizers/reading/added_tokens.hpp>
#include <switchyard/io/tokenizers/reading/classes.hpp>
#include <switchyard/io/tokenizers/words/sentence_piece_model.hpp>
#include <switchyard/models/batch.hpp>

namespace switchyard {

/// Its id in T5's tokenizers, and in ours.
inline constexpr Token unknown_token = 2;

namespace detail {

inline constexpr Index t5_sentinels = 100;

inline bool has_t5_ids(const sentencepiece::SentencePieceProcessor& pieces) {
  return pieces.pad_id() == pad_token && pieces.eos_id() == end_token && pieces.unk_id() == unknown_token;
}

inline TokenTable with_t5_tokens(std::shared_ptr<const Vocabulary> vocabulary, Index sentinels) {
  TokenTable tokens(std::move(vocabulary));
  tokens.put(pad_token, {"<pad>"});
  tokens.put(end_token, {"</s>"});
  tokens.put(unknown_token, {"<unk>"});
  for (Index i = sentinels - 1; i >= 0; --i) tokens.put(tokens.size(), {sentinel_name(i)});
  return tokens;
}

/// Stored runs have checksums of this file, so the same tokenizer must always give the same one.
inline nlohmann::json plain_config(TokenizerClass kind, const TokenTable& tokens, const JsonObject& source) {
  const Index sentinels = tokens.size() - tokens.vocabulary().size();
  nlohmann::json config = usual_special_tokens(kind);
  config["tokenizer_class"] = name_of(kind);
  config["extra_ids"] = sentinels;
  config[TokenizerSettings::extra_key] = sentinel_names(sentinels);
  config[TokenizerSettings::listed_key] = listed_for_config(tokens);
  config["clean_up_tokenization_spaces"] = source.get<bool>("clean_up_tokenization_spaces", false);
  if (source.has("model_max_length") && is_index(source.at("model_max_length")))
    config["model_max_length"] = source.at("model_max_length");
  if (source.has("chat_template")) config["chat_template"] = source.at("chat_template");
  return config;
}

inline TokenizerParts plain_t5(const std::shared_ptr<const SentencePieceModel>& model,
                               const TokenTable& tokens, const TokenizerSettings& settings) {
  const sentencepiece::SentencePieceProcessor& pieces = model->pieces();
  SpecialIds special{.end = end_token, .pad = pad_token, .unknown = unknown_token, .closing = {end_token}};
  for (Token id = tokens.size() - 1; id >= tokens.vocabulary().size(); --id) special.sentinels.push_back(id);

  Spellings spellings{List<std::string>(tokens.size()), true,
                      settings.config().get<bool>("clean_up_tokenization_spaces", false)};
  for (int id = 0; id < pieces.GetPieceSize(); ++id)
    spellings.bytes[id] = (pieces.IsByte(id) ? with_spaces_and_bytes : with_spaces)(pieces.IdToPiece(id));
  for (const auto& [id, token] : tokens.added()) spellings.bytes[id] = token.content;

  SavedTokenizer saved{plain_config(TokenizerClass::t5, tokens, settings.config())};
  saved.other_files[tokenizer_file::pieces] = pieces.serialized_model_proto();
  if (const std::optional<std::string> cause = transformers_mismatch(pieces)) {
    const std::string mismatch =
        "transformers would give other ids for this SentencePiece model, which has " + *cause;
    saved.transformers_mismatch = mismatch;
    // For a tokenizer_class that it does not know, transformers falls back on another in silence. But every
    // class checks these two, and prints the value that it refuses.
    saved.config["padding_side"] = saved.config["truncation_side"] =
        "none, on purpose: " + mismatch + ". Read spiece.model with the sentencepiece package";
  }
  return {tokens,
          std::move(special),
          {.model = model, .takes_any_bytes = true},
          std::move(spellings),
          std::move(saved)};
}

/// From a SentencePiece model alone.
inline TokenizerParts plain_t5(std::string_view serialized, const std::string& source) {
  const auto model = std::make_shared<const SentencePieceModel>(serialized, source);
  const sentencepiece::SentencePieceProcessor& pieces = model->pieces();
  require(has_t5_ids(pieces), source, "expected T5's pad_id 0, eos_id 1 and unk_id 2, got ", pieces.pad_id(),
          ", ", pieces.eos_id(), " and ", pieces.unk_id(),
          ". A model with other ids is read from its folder, with its ", tokenizer_file::config);
  return plain_t5(model, with_t5_tokens(model->vocabulary(), t5_sentinels), TokenizerSettings(source));
}

}  // namespace detail
}  // namespace switchyard
