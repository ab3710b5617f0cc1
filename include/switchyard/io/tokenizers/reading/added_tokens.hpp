// Gives a tokenizer's added and special tokens the ids that transformers gives them, and lists them for
// saving.
#pragma once

#include <optional>
#include <string>

#include <switchyard/io/tokenizers/reading/settings.hpp>

namespace switchyard::detail {

/// transformers numbers these anew, so a list with a gap would mean other ids there than it says.
inline void add_listed_tokens(const ListedTokens& listed, TokenTable& tokens) {
  for (const auto& [listed_id, entry] : listed) {
    const Token id = tokens.add(entry.token);
    require(id == listed_id, entry.source, "the token ", entry.token.content, " with id ", listed_id,
            " does not fit the vocabulary: transformers would give it the id ", id);
  }
}

/// With `without_flags`, they lose any flags that they were listed with.
inline void add_special_tokens(const TokenizerSettings& settings, TokenTable& tokens,
                               bool without_flags = false) {
  const auto add = [&](const AddedToken& token) {
    if (without_flags || !tokens.was_added(token.content))
      tokens.add(without_flags ? AddedToken{token.content} : token);
  };
  for (const char* key : TokenizerSettings::role_keys) {
    const std::optional<AddedToken> token = settings.named(key);
    if (!token) continue;
    add(*token);
    tokens.make_special(token->content);
  }
  for (const AddedToken& token : settings.model_specific()) {
    require(tokens.find(token.content).has_value(), settings.config().source(), "the token ", token.content,
            " has no id: list it in ", TokenizerSettings::listed_key);
    add(token);
  }
  for (const AddedToken& token : settings.extra()) add(token);
}

inline std::optional<Token> id_of_role(const std::string& key, const TokenizerSettings& settings,
                                       const TokenTable& tokens) {
  const std::optional<AddedToken> token = settings.named(key);
  return token ? tokens.find(token->content) : std::nullopt;
}

inline SpecialIds special_ids_of(const TokenizerSettings& settings, const TokenTable& tokens) {
  const auto id = [&](const char* key) { return id_of_role(key, settings, tokens); };
  return {id("bos_token"), id("eos_token"), id("pad_token"), id("unk_token"), tokens.sentinels()};
}

/// The default for the further special tokens of T5 and ByT5.
inline nlohmann::json sentinel_names(Index count) {
  nlohmann::json names = nlohmann::json::array();
  for (Index i = 0; i < count; ++i) names.push_back(sentinel_name(i));
  return names;
}

inline nlohmann::json listed_for_config(const TokenTable& tokens) {
  nlohmann::json listed = nlohmann::json::object();
  for (const auto& [id, token] : tokens.added()) listed[std::to_string(id)] = json_of(token);
  return listed;
}

/// A tokenizer_config.json that needs none of the older files beside it.
inline nlohmann::json config_to_save(const TokenizerSettings& settings, const TokenTable& tokens,
                                     const std::string& tokenizer_class) {
  nlohmann::json config = settings.config().values();
  config["tokenizer_class"] = tokenizer_class;
  config[TokenizerSettings::listed_key] = listed_for_config(tokens);
  for (const char* key : TokenizerSettings::role_keys) {
    if (const std::optional<AddedToken> token = settings.named(key)) config[key] = token->content;
  }
  nlohmann::json& extra = config[TokenizerSettings::extra_key] = nlohmann::json::array();
  for (const AddedToken& token : settings.extra()) extra.push_back(token.content);
  // transformers writes 10^30 for no limit, which would be written back as a fraction.
  if (config.contains("model_max_length") && !is_index(config["model_max_length"]))
    config.erase("model_max_length");
  return config;
}

}  // namespace switchyard::detail
