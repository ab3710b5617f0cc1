// A model's special ids in config.json and generation_config.json.
#pragma once

#include <switchyard/io/formats/json.hpp>
#include <switchyard/models/special_tokens.hpp>

namespace switchyard::detail {

inline const char* start_id_key(bool is_decoder_only) {
  return is_decoder_only ? "bos_token_id" : "decoder_start_token_id";
}

inline nlohmann::json special_ids_json(const SpecialTokens& tokens, bool is_decoder_only) {
  const auto id = [](Token token) { return token == no_token ? nlohmann::json() : nlohmann::json(token); };
  std::vector<Token> ends{tokens.end};
  ends.append_range(tokens.other_ends);
  return {{start_id_key(is_decoder_only), id(tokens.start)},
          {"eos_token_id", ends.size() > 1 ? nlohmann::json(ends) : id(tokens.end)},
          {"pad_token_id", id(tokens.pad)}};
}

/// `tokens`, with the ids that `file` gives in their place. An id may stand alone in a list.
inline SpecialTokens read_special_ids(const JsonObject& file, SpecialTokens tokens, bool is_decoder_only) {
  const auto read = [&](const char* key, Token& first, List<Token>* others = nullptr) {
    if (!file.has(key)) return;
    const nlohmann::json& given = file.at(key);
    if (given.empty() || given.is_object() || (given.size() > 1 && others == nullptr) ||
        !std::ranges::all_of(given, is_index))
      file.refuse(key, others == nullptr ? "one token id" : "a token id, or a list of them");
    first = given.front().get<Token>();
    if (others != nullptr) others->assign(std::next(given.begin()), given.end());
  };
  read(start_id_key(is_decoder_only), tokens.start);
  read("eos_token_id", tokens.end, &tokens.other_ends);
  read("pad_token_id", tokens.pad);
  return tokens;
}

}  // namespace switchyard::detail
