// Our own tokenizers in the form that a new decoder-only model needs: a tokenizer.json, which adds no EOS.
// Beside some of those models, transformers reads no other.
#pragma once

#include <switchyard/io/tokenizers/reading/described_tokenizer.hpp>
#include <switchyard/io/tokenizers/words/byte_alphabet.hpp>
#include <switchyard/io/tokenizers/words/merge_learner.hpp>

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
inline TokenizerParts bytes_for_decoder(const List<MergeLearner::Pair>& merges = {}) {
  nlohmann::json file = byte_level_steps(!merges.empty());
  nlohmann::json& model = file["model"] = {{"merges", nlohmann::json::array()}};
  List<std::string> pieces;
  for (int byte = 0; byte < 256; ++byte)
    pieces.push_back(byte_alphabet.piece_of(std::string(1, static_cast<char>(byte))));
  for (const auto& [left, right] : merges) {
    model["merges"].push_back(pieces[left] + ' ' + pieces[right]);
    pieces.push_back(pieces[left] + pieces[right]);
  }
  for (Token id = 0; id < pieces.size(); ++id) model["vocab"][pieces[id]] = id;
  return as_written(Description({std::move(file), "bytes"}), {{"eos_token", "<|endoftext|>"}});
}

/// A byte-level BPE of at most `size` ids.
inline TokenizerParts trained_for_decoder(std::span<const std::string_view> texts, Index size) {
  constexpr std::string_view operation = "Tokenizer::train_for_decoder";
  constexpr Index unmerged = 257;            // the bytes, and the end of a text
  constexpr std::size_t longest_word = 256;  // each merge reads its words whole
  require(size >= unmerged, operation, "the number of pieces must be at least ", unmerged, ", got ", size);
  const WordSplitter splitter({byte_level_steps(true), "bytes"});
  std::map<std::string, Index> words;
  for (const std::string_view text : texts)
    splitter.split({valid_utf8(text)},
                   [&](Stretch word) { ++words[std::string(word.text.substr(0, longest_word))]; });
  require(!words.empty(), operation, "the text is empty");

  MergeLearner learner(words);
  List<MergeLearner::Pair> merges;
  while (unmerged + merges.size() < size) {
    const std::optional<MergeLearner::Pair> pair = learner.merge_next();
    if (!pair) break;
    merges.push_back(*pair);
  }
  return bytes_for_decoder(merges);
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
