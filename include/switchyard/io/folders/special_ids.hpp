// A model's special ids in config.json and generation_config.json.
#pragma once

#include <switchyard/io/formats/json.hpp>
#include <switchyard/models/batch.hpp>

namespace switchyard::detail {

/// Calls `visitor(key, id)` for each.
void for_each_special_id(auto& tokens, const auto& visitor) {
  visitor("decoder_start_token_id", tokens.start);
  visitor("eos_token_id", tokens.end);
  visitor("pad_token_id", tokens.pad);
}

inline nlohmann::json special_ids_json(const SpecialTokens& tokens) {
  nlohmann::json ids;
  for_each_special_id(tokens, [&](const char* key, Token id) { ids[key] = id; });
  return ids;
}

/// `tokens`, with the ids that `file` gives in their place. An id may stand alone in a list.
inline SpecialTokens read_special_ids(const JsonObject& file, SpecialTokens tokens) {
  for_each_special_id(tokens, [&](const char* key, Token& id) {
    if (!file.has(key)) return;
    const nlohmann::json& given =
        file.at(key).is_array() && file.at(key).size() == 1 ? file.at(key)[0] : file.at(key);
    if (!is_index(given)) file.refuse(key, "one token id");
    id = given.get<Token>();
  });
  return tokens;
}

}  // namespace switchyard::detail
