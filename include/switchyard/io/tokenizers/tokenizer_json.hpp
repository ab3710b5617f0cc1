// Rebuilds a spiece.model from tokenizer.json, which is all that transformers 5 saves of a T5 tokenizer.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include <sentencepiece_processor.h>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/io/formats/json.hpp>
#include <switchyard/io/tokenizers/protobuf.hpp>

namespace switchyard::detail {

inline constexpr std::string_view sentinel_start = "<extra_id_";

inline std::string from_base64(std::string_view text, std::string_view source) {
  constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  std::size_t bits = 0;
  int held = 0;
  for (const char digit : text.substr(0, text.find('='))) {
    const std::size_t value = digits.find(digit);
    require(value != std::string_view::npos, source, "expected base64");
    bits = bits << 6 | value;
    held += 6;
    if (held < 8) continue;
    held -= 8;
    bytes += static_cast<char>(bits >> held);
  }
  return bytes;
}

/// The table of Unicode replacements. Replace and Strip only tidy spaces, as SentencePiece does anyway.
inline std::string character_map(const JsonObject& normalizer) {
  const nlohmann::json steps = normalizer.has("normalizers") ? normalizer.at("normalizers")
                                                             : nlohmann::json::array({normalizer.values()});
  std::string map;
  for (const nlohmann::json& values : steps) {
    const JsonObject step(values, normalizer.source());
    const auto type = step.get<std::string>("type");
    if (type == "Precompiled") {
      map = from_base64(step.get<std::string>("precompiled_charsmap"), step.source());
    } else if (type != "Strip" &&
               (type != "Replace" || step.object("pattern").get<std::string>("Regex", "") != " {2,}")) {
      step.refuse("type", "Precompiled, as in T5");
    }
  }
  return map;
}

/// Each piece with its score, without the sentinels that end the vocabulary.
inline List<std::pair<std::string, float>> vocabulary_of(const JsonObject& model) {
  List<std::pair<std::string, float>> pieces;
  bool sentinels_began = false;
  for (const nlohmann::json& entry : model.at("vocab")) {
    if (!entry.is_array() || entry.size() != 2 || !entry[0].is_string() || !entry[1].is_number()) {
      fail(model.source(), "expected a piece and its score in vocab, got ", excerpt(entry));
    }
    const auto& piece = entry[0].get_ref<const std::string&>();
    const bool is_sentinel = piece.starts_with(sentinel_start);
    require(is_sentinel || !sentinels_began, model.source(),
            "the sentinels must end the vocabulary, as in T5, but ", piece, " follows one");
    sentinels_began = is_sentinel;
    if (!is_sentinel) pieces.emplace_back(piece, entry[1].get<float>());
  }
  return pieces;
}

inline JsonObject unigram_model_of(const JsonObject& tokenizer) {
  JsonObject model = tokenizer.object("model");
  if (model.has("type") && model.at("type") != "Unigram") model.refuse("type", "Unigram");
  return model;
}

inline bool has_same_pieces(const JsonObject& tokenizer, const sentencepiece::SentencePieceProcessor& other) {
  const auto pieces = vocabulary_of(unigram_model_of(tokenizer));
  int id = 0;
  return pieces.size() == other.GetPieceSize() &&
         std::ranges::all_of(pieces, [&](const auto& piece) { return piece.first == other.IdToPiece(id++); });
}

/// The serialised model.
inline std::string pieces_from_json(const JsonObject& tokenizer) {
  const JsonObject model = unigram_model_of(tokenizer);
  if (model.get<bool>("byte_fallback", false)) model.refuse("byte_fallback", "false");
  require(tokenizer.has("normalizer"), tokenizer.source(),
          "a tokenizer without T5's normalizer is read only from its spiece.model");
  std::string proto;
  for (const auto& [piece, score] : vocabulary_of(model)) {
    // ModelProto.pieces = 1 holds piece = 1, score = 2 (a float) and type = 3 (normal, unknown or control).
    const char type = piece == "<unk>" ? '\2' : piece == "<pad>" || piece == "</s>" ? '\3' : '\1';
    std::string fields = proto_field(1, piece) + '\x15';
    fields.append(reinterpret_cast<const char*>(&score), sizeof score).append({'\x18', type});
    proto += proto_field(1, fields);
  }
  // ModelProto.normalizer_spec = 3 holds precompiled_charsmap = 2. An empty trainer_spec = 2 means unigram.
  return proto + proto_field(2, "") +
         proto_field(3, proto_field(2, character_map(tokenizer.object("normalizer"))));
}

}  // namespace switchyard::detail
