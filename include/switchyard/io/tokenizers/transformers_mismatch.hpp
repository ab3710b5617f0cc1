// Of a SentencePiece model, transformers' T5Tokenizer takes only the pieces, their scores and the table of
// replacements. It assumes T5's settings for the rest.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <sentencepiece_processor.h>

#include <switchyard/io/tokenizers/protobuf.hpp>

namespace switchyard::detail {

inline constexpr std::string_view piece_space = "\xE2\x96\x81";  // U+2581

/// Such as <sep> or [X]. nmt_nfkc leaves it alone, and no other cut comes near its score.
inline bool is_bracketed_symbol(std::string_view piece) {
  const auto is_printable = [](char letter) { return letter > ' ' && letter <= '~'; };
  return ((piece.starts_with('<') && piece.ends_with('>')) ||
          (piece.starts_with('[') && piece.ends_with(']'))) &&
         std::ranges::all_of(piece, is_printable);
}

/// Whether a rule in a table of replacements reads several characters, which transformers applies only within
/// a grapheme. The table is a size and then a Darts double array, whose keys are UTF-8.
inline bool has_long_rule(std::string_view table, std::uint32_t node = 0, int depth = 0) {
  const auto unit_at = [&](std::size_t place) {
    constexpr std::uint32_t no_label = 1U << 31;
    const std::size_t start = 4 + 4 * place;
    return start + 4 > table.size() ? no_label
                                    : ByteReader(table.substr(start), {}, {}).read<std::uint32_t>();
  };
  const std::uint32_t unit = unit_at(node);
  const std::uint32_t children = node ^ (unit >> 10 << ((unit & 0x200) >> 6));
  for (std::uint32_t byte = 1; byte < 256; ++byte) {
    if ((unit_at(children ^ byte) & 0x8000'00FF) != byte) continue;
    const bool starts_another = depth == 4 || (depth > 0 && (byte & 0xC0) != 0x80);
    if (starts_another || has_long_rule(table, children ^ byte, depth + 1)) return true;
  }
  return false;
}

/// What the model has for which transformers would give other ids, if anything.
inline std::optional<std::string> transformers_mismatch(const sentencepiece::SentencePieceProcessor& pieces) {
  // The numbers are those of sentencepiece_model.proto.
  enum ModelField : std::uint8_t { piece_list = 1, trainer_spec = 2, normalizer_spec = 3 };
  enum TrainerField : std::uint8_t { model_type = 3, whitespace_as_suffix = 24 };
  enum NormalizerField : std::uint8_t {
    rule_name = 1,
    replacements = 2,
    dummy_prefix = 3,
    remove_extra_spaces = 4,
    escape_spaces = 5
  };
  enum PieceField : std::uint8_t { piece_text = 1, piece_type = 3 };
  enum ModelType : std::uint8_t { unigram = 1, bpe = 2, words = 3 };
  enum PieceType : std::uint8_t { normal = 1, control = 3, user_defined = 4, unused = 5, byte = 6 };

  const std::string serialized = pieces.serialized_model_proto();
  const ProtoMessage model(serialized);
  const ProtoMessage trainer(model.bytes(trainer_spec));
  const ProtoMessage normalizer(model.bytes(normalizer_spec));
  if (trainer.integer(model_type, unigram) == bpe) return "BPE merges";
  if (trainer.integer(model_type, unigram) == words) return "whole words for pieces";
  if (trainer.integer(whitespace_as_suffix, 0) != 0) return "spaces at the ends of pieces";
  if (normalizer.integer(dummy_prefix, 1) == 0) return "no dummy prefix";
  if (normalizer.integer(remove_extra_spaces, 1) == 0 || normalizer.integer(escape_spaces, 1) == 0)
    return "its own handling of spaces";

  if (pieces.EncodeAsPieces("a\tb\nc\xC2\xA0") != pieces.EncodeAsPieces("a b c"))
    return "a normalisation that keeps tabs, line ends or no-break spaces";
  // The long rules of the stock tables stay within graphemes. A model from tokenizer.json names no table.
  const std::string_view rule = normalizer.bytes(rule_name);
  const bool is_usual_rule = rule.empty() || rule == "nmt_nfkc";
  if (!is_usual_rule && rule != "nmt_nfkc_cf" && has_long_rule(normalizer.bytes(replacements)))
    return "normalisation rules for several characters";
  if (pieces.IdToPiece(0) != "<pad>" || pieces.IdToPiece(1) != "</s>" || pieces.IdToPiece(2) != "<unk>")
    return "other names for <pad>, </s> and <unk>";

  for (const std::string_view message : model.repeated(piece_list)) {
    const ProtoMessage piece(message);
    const std::string_view text = piece.bytes(piece_text);
    const std::uint64_t type = piece.integer(piece_type, normal);
    if (type == byte) return "byte fallback";
    if (type == unused) return "unused pieces";
    if (type == control && text != "<pad>" && text != "</s>" && text != "<s>") return "control symbols";
    if (type == user_defined && (!is_usual_rule || !is_bracketed_symbol(text))) return "user-defined symbols";
    if (text.find(piece_space, 1) != std::string_view::npos) return "pieces that span words";
  }
  return std::nullopt;
}

}  // namespace switchyard::detail
