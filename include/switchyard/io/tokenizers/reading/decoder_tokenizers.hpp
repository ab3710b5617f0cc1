// Our own tokenizers in the form that a new decoder-only model needs: a tokenizer.json, which adds no EOS.
// Beside some of those models, transformers reads no other.
#pragma once

#include <switchyard/io/tokenizers/pieces/train_merges.hpp>
#include <switchyard/io/tokenizers/reading/described_tokenizer.hpp>
#include <switchyard/io/tokenizers/words/byte_alphabet.hpp>

namespace switchyard::detail {

inline TokenizerParts as_written(const Description& description, const nlohmann::json& special_tokens) {
  TokenizerSettings settings(description.source());
  settings.fill_in(special_tokens);
  return described_tokenizer(description, true, TokenizerClass::as_written, std::move(settings));
}

/// With `splits`, GPT-2's rule cuts the text into words.
inline nlohmann::json byte_level_steps(bool splits) {
  const nlohmann::json step = {
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", false}, {"use_regex", splits}};
  return {{"pre_tokenizer", step}, {"decoder", step}};
}

/// Byte b is id b. The merged pieces follow, and the last id ends a text.
inline TokenizerParts bytes_for_decoder(const List<std::string>& merged = {}) {
  nlohmann::json file = byte_level_steps(!merged.empty());
  nlohmann::json& vocab = file["model"]["vocab"];
  nlohmann::json& merges = file["model"]["merges"] = nlohmann::json::array();
  for (int byte = 0; byte < 256; ++byte)
    vocab[byte_alphabet.piece_of(std::string(1, static_cast<char>(byte)))] = byte;
  for (Token id = 256; const std::string& piece : merged) vocab[piece] = id++;
  // SentencePiece joins any two neighbours that spell a piece.
  for (const std::string& piece : merged) {
    for (std::size_t cut = 1; cut < piece.size(); ++cut) {
      const std::string left = piece.substr(0, cut);
      const std::string right = piece.substr(cut);
      if (vocab.contains(left) && vocab.contains(right)) merges.push_back(concat(left, ' ', right));
    }
  }
  return as_written(Description({std::move(file), "bytes"}), {{"eos_token", "<|endoftext|>"}});
}

/// A byte-level BPE of at most `size` ids.
inline TokenizerParts trained_for_decoder(std::span<const std::string_view> texts, Index size) {
  constexpr Index unmerged = 257;  // the bytes, and the end of a text
  require_piece_count(size, unmerged);
  return bytes_for_decoder(
      train_merges(texts, WordSplitter({byte_level_steps(true), "bytes"}), size - unmerged));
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
