// The numbers of sentencepiece_model.proto, and a unigram model put together from them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <switchyard/io/tokenizers/pieces/protobuf.hpp>

namespace switchyard::detail::piece_model {

enum ModelField : std::uint8_t { piece_list = 1, trainer_spec = 2, normalizer_spec = 3 };
enum TrainerField : std::uint8_t { model_type = 3, whitespace_as_suffix = 24 };
enum NormalizerField : std::uint8_t {
  rule_name = 1,
  replacements = 2,
  dummy_prefix = 3,
  remove_extra_spaces = 4,
  escape_spaces = 5
};
enum PieceField : std::uint8_t { piece_text = 1, piece_score = 2, piece_type = 3 };
enum ModelType : std::uint8_t { unigram = 1, bpe = 2, words = 3 };
enum PieceType : std::uint8_t {
  normal = 1,
  unknown = 2,
  control = 3,
  user_defined = 4,
  unused = 5,
  byte = 6
};

inline std::string serialized_piece(std::string_view text, float score, PieceType type) {
  return proto_field(piece_list, proto_field(piece_text, text) + proto_float(piece_score, score) +
                                     proto_small_integer(piece_type, type));
}

/// What follows the pieces. An empty trainer_spec means a unigram model.
inline std::string serialized_settings(std::string_view normalizer) {
  return proto_field(trainer_spec, "") + proto_field(normalizer_spec, normalizer);
}

}  // namespace switchyard::detail::piece_model
