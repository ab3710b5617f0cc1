// Of a SentencePiece model, transformers' T5Tokenizer takes only the pieces, their scores and the table of
// replacements. It assumes T5's settings for the rest.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <sentencepiece_processor.h>

#include <switchyard/io/tokenizers/pieces/model_fields.hpp>
#include <switchyard/io/tokenizers/steps/character_map.hpp>
#include <switchyard/io/tokenizers/vocabulary.hpp>

namespace switchyard::detail {

/// Such as <sep> or [X]. nmt_nfkc leaves it alone, and no other cut comes near its score.
inline bool is_bracketed_symbol(std::string_view piece) {
  const auto is_printable = [](char letter) { return letter > ' ' && letter <= '~'; };
  return ((piece.starts_with('<') && piece.ends_with('>')) ||
          (piece.starts_with('[') && piece.ends_with(']'))) &&
         std::ranges::all_of(piece, is_printable);
}

/// What the model has for which transformers would give other ids, if anything.
inline std::optional<std::string> transformers_mismatch(const sentencepiece::SentencePieceProcessor& pieces) {
  namespace spec = piece_model;
  const std::string serialized = pieces.serialized_model_proto();
  const ProtoMessage model(serialized);
  const ProtoMessage trainer(model.bytes(spec::trainer_spec));
  const ProtoMessage normalizer(model.bytes(spec::normalizer_spec));
  if (trainer.integer(spec::model_type, spec::unigram) == spec::bpe) return "BPE merges";
  if (trainer.integer(spec::model_type, spec::unigram) == spec::words) return "whole words for pieces";
  if (trainer.integer(spec::whitespace_as_suffix, 0) != 0) return "spaces at the ends of pieces";
  if (normalizer.integer(spec::dummy_prefix, 1) == 0) return "no dummy prefix";
  if (normalizer.integer(spec::remove_extra_spaces, 1) == 0 ||
      normalizer.integer(spec::escape_spaces, 1) == 0)
    return "its own handling of spaces";

  if (pieces.EncodeAsPieces("a\tb\nc\xC2\xA0") != pieces.EncodeAsPieces("a b c"))
    return "a normalisation that keeps tabs, line ends or no-break spaces";
  // The long rules of the stock tables stay within graphemes. A model from tokenizer.json names no table.
  const std::string_view rule = normalizer.bytes(spec::rule_name);
  const bool is_usual_rule = rule.empty() || rule == "nmt_nfkc";
  if (!is_usual_rule && rule != "nmt_nfkc_cf" &&
      CharacterMap(normalizer.bytes(spec::replacements)).has_long_rule())
    return "normalisation rules for several characters";
  if (pieces.IdToPiece(0) != "<pad>" || pieces.IdToPiece(1) != "</s>" || pieces.IdToPiece(2) != "<unk>")
    return "other names for <pad>, </s> and <unk>";

  for (const std::string_view message : model.repeated(spec::piece_list)) {
    const ProtoMessage piece(message);
    const std::string_view text = piece.bytes(spec::piece_text);
    const std::uint64_t type = piece.integer(spec::piece_type, spec::normal);
    if (type == spec::byte) return "byte fallback";
    if (type == spec::unused) return "unused pieces";
    if (type == spec::control && text != "<pad>" && text != "</s>" && text != "<s>") return "control symbols";
    if (type == spec::user_defined && (!is_usual_rule || !is_bracketed_symbol(text)))
      return "user-defined symbols";
    if (text.find(piece_space, 1) != std::string_view::npos) return "pieces that span words";
  }
  return std::nullopt;
}

}  // namespace switchyard::detail
