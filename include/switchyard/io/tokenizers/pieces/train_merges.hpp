// Learns the pieces of a byte-level BPE. SentencePiece does the counting, on words that are spelled in the
// byte alphabet. No character of that alphabet is white space, so it keeps every byte.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <switchyard/io/tokenizers/pieces/train_pieces.hpp>
#include <switchyard/io/tokenizers/steps/word_splitter.hpp>
#include <switchyard/io/tokenizers/words/byte_alphabet.hpp>
#include <switchyard/io/tokenizers/words/sentence_piece_model.hpp>

namespace switchyard::detail {

/// Up to `count` pieces of several bytes, in the order in which they were merged.
inline List<std::string> train_merges(std::span<const std::string_view> texts, const WordSplitter& splitter,
                                      Index count) {
  constexpr std::size_t longest_word = 256;  // SentencePiece skips a long line
  std::map<std::string, Index> words;
  for (const std::string_view text : texts) {
    splitter.split({valid_utf8(text)},
                   [&](Stretch word) { ++words[std::string(word.text.substr(0, longest_word))]; });
  }
  List<std::string> lines;
  for (const auto& [word, times] : words) lines.push_back(concat(byte_alphabet.piece_of(word), '\t', times));

  // SentencePiece counts its unknown piece and the single characters too.
  const SentencePieceModel model(train_on_lines(std::move(lines), count + 257,
                                                {{"model_type", "bpe"},
                                                 {"input_format", "tsv"},
                                                 {"normalization_rule_name", "identity"},
                                                 {"add_dummy_prefix", "false"},
                                                 {"split_by_unicode_script", "false"},
                                                 {"split_by_number", "false"},
                                                 {"character_coverage", "1"},
                                                 {"eos_id", "-1"}}),
                                 std::string(training_a_tokenizer));
  List<std::string> merged;
  for (int id = 1; id < model.pieces().GetPieceSize() && merged.size() < count; ++id) {
    const std::string& piece = model.pieces().IdToPiece(id);
    if (first_character(piece).size < piece.size()) merged.push_back(piece);
  }
  return merged;
}

}  // namespace switchyard::detail
