// Rebuilds a SentencePiece model from tokenizer.json, which is all that transformers 5 saves of a T5
// tokenizer.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include <switchyard/io/tokenizers/pieces/model_fields.hpp>
#include <switchyard/io/tokenizers/steps/base64.hpp>
#include <switchyard/io/tokenizers/steps/step_list.hpp>
#include <switchyard/io/tokenizers/words/sentence_piece_model.hpp>

namespace switchyard::detail {

struct ScoredPiece {
  std::string text;
  float score = 0;
};

inline List<ScoredPiece> scored_pieces(const nlohmann::json& vocab, const std::string& source) {
  if (!vocab.is_array()) fail(source, "expected a Unigram vocabulary, got ", excerpt(vocab));
  List<ScoredPiece> pieces;
  for (const nlohmann::json& entry : vocab) {
    if (!entry.is_array() || entry.size() != 2 || !entry[0].is_string() || !entry[1].is_number() ||
        std::abs(entry[1].get<double>()) > 1e30) {
      fail(source, "expected a piece and its score in vocab, got ", excerpt(entry));
    }
    pieces.push_back({entry[0].get<std::string>(), entry[1].get<float>()});
  }
  return pieces;
}

/// The table of Unicode replacements, in base64. Replace and Strip only tidy spaces, as T5 does anyway.
inline std::string t5_character_map(const JsonObject& description) {
  std::string map;
  for (const JsonObject& step : steps_of(description, "normalizer", "normalizers")) {
    const auto type = step.get<std::string>("type");
    if (type == "Precompiled") {
      map = step.get<std::string>("precompiled_charsmap");
    } else if (type != "Strip" &&
               (type != "Replace" || step.object("pattern").get<std::string>("Regex", "") != " {2,}")) {
      step.refuse("type", "Precompiled, as in T5");
    }
  }
  return map;
}

/// A model for whole texts, with T5's settings. `pieces` are without the sentinels.
inline std::shared_ptr<const SentencePieceModel> t5_text_model(std::span<const ScoredPiece> pieces,
                                                               const JsonObject& description) {
  namespace spec = piece_model;
  std::string proto;
  for (const auto& [text, score] : pieces)
    proto += spec::serialized_piece(text, score,
                                    text == "<unk>"                     ? spec::unknown
                                    : text == "<pad>" || text == "</s>" ? spec::control
                                                                        : spec::normal);
  proto += spec::serialized_settings(
      proto_field(spec::replacements, from_base64(t5_character_map(description), description.source())));
  return std::make_shared<const SentencePieceModel>(proto, description.source());
}

/// A model for single words, which takes them as they are.
inline std::shared_ptr<const SentencePieceModel> unigram_word_model(const List<ScoredPiece>& pieces,
                                                                    Token unknown_id,
                                                                    const std::string& source) {
  namespace spec = piece_model;
  std::string proto;
  for (Token id = 0; id < pieces.size(); ++id)
    proto += spec::serialized_piece(pieces[id].text, pieces[id].score,
                                    id == unknown_id ? spec::unknown : spec::normal);
  proto += spec::serialized_settings(proto_small_integer(spec::dummy_prefix, 0) +
                                     proto_small_integer(spec::remove_extra_spaces, 0) +
                                     proto_small_integer(spec::escape_spaces, 0));
  return std::make_shared<const SentencePieceModel>(proto, source);
}

}  // namespace switchyard::detail
