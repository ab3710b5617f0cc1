// Our own tokenizers in the form that a new decoder-only model needs: a tokenizer.json, which adds no EOS.
// Beside some of those models, transformers reads no other.
#pragma once

#include <switchyard/io/tokenizers/reading/described_tokenizer.hpp>
#include <switchyard/io/tokenizers/words/byte_alphabet.hpp>

namespace switchyard::detail {

inline TokenizerParts as_written(const Description& description, const nlohmann::json& special_tokens) {
  TokenizerSettings settings(description.source());
  settings.fill_in(special_tokens);
  return described_tokenizer(description, true, TokenizerClass::as_written, std::move(settings));
}

/// Byte b is id b, and id 256 ends a text.
inline TokenizerParts bytes_for_decoder() {
  const nlohmann::json step = {
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", false}, {"use_regex", false}};
  nlohmann::json file = {
      {"pre_tokenizer", step}, {"decoder", step}, {"model", {{"merges", nlohmann::json::array()}}}};
  for (int byte = 0; byte < 256; ++byte)
    file["model"]["vocab"][byte_alphabet.piece_of(std::string(1, static_cast<char>(byte)))] = byte;
  return as_written(Description({std::move(file), "bytes"}), {{"eos_token", "<|endoftext|>"}});
}

/// The pieces of a SentencePiece model with T5's special ids, without sentinels.
inline TokenizerParts pieces_for_decoder(std::string_view serialized) {
  const std::string source = tokenizer_file::pieces;
  const nlohmann::json step = {
      {"type", "Metaspace"}, {"replacement", piece_space}, {"prepend_scheme", "first"}, {"split", true}};
  const Description pieces =
      Description::from_pieces(SentencePieceModel(serialized, source).pieces(), 0, source);
  nlohmann::json file = pieces.steps().values();
  file.update({{"pre_tokenizer", step}, {"decoder", step}});
  file["model"]["vocab"] = pieces.vocab();
  if (file["normalizer"]["precompiled_charsmap"] == nlohmann::json("")) file.erase("normalizer");
  return as_written(Description({std::move(file), source}), usual_special_tokens(TokenizerClass::t5));
}

}  // namespace switchyard::detail
