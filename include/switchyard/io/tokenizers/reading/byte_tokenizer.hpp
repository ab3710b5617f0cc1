// The byte tokenizers: ours, whose sentinels count down from the last id, and ByT5's as transformers has it.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include <switchyard/io/tokenizers/reading/plain_t5.hpp>
#include <switchyard/io/tokenizers/words/byte_model.hpp>

namespace switchyard::detail {

inline constexpr Index byte_sentinels = 125;

inline TokenTable own_byte_tokens() { return with_t5_tokens(ByteModel::vocabulary(), byte_sentinels); }

inline TokenizerParts byte_tokenizer(const TokenTable& tokens, const TokenizerSettings& settings) {
  SpecialIds special{.end = end_token,
                     .pad = pad_token,
                     .unknown = unknown_token,
                     .sentinels = tokens.sentinels(),
                     .closing = {end_token}};
  if (!special.sentinels.empty() && special.sentinels[0] == ByteModel::last_byte + 1) {
    // ByT5 never saw the ids that transformers names as sentinels. It was trained with its last 100 bytes.
    special.sentinels.clear();
    for (Index i = 0; i < t5_sentinels; ++i) special.sentinels.push_back(ByteModel::last_byte - i);
  }
  const JsonObject& config = settings.config();
  Spellings spellings{List<std::string>(tokens.size()), false,
                      config.get<bool>("clean_up_tokenization_spaces", false)};
  for (const auto& [id, token] : tokens.added()) spellings.bytes[id] = token.content;
  for (Token id = ByteModel::first_byte; id <= ByteModel::last_byte; ++id)
    spellings.bytes[id] = ByteModel::spelling(id);
  SavedTokenizer saved{tokens.added() == own_byte_tokens().added()
                           ? plain_config(TokenizerClass::byt5, tokens, config)
                           : config_to_save(settings, tokens, name_of(TokenizerClass::byt5))};
  return {tokens,
          std::move(special),
          {.model = std::make_shared<const ByteModel>(), .takes_any_bytes = true, .is_byt5 = true},
          std::move(spellings),
          std::move(saved)};
}

inline TokenizerParts byt5_with(TokenizerSettings settings) {
  settings.fill_in(usual_special_tokens(TokenizerClass::byt5));
  settings.fill_in({{TokenizerSettings::extra_key, sentinel_names(settings.sentinels(byte_sentinels))}});
  const JsonObject& config = settings.config();
  TokenTable tokens(ByteModel::vocabulary());
  for (const auto& [id, key] :
       {std::pair{pad_token, "pad_token"}, {end_token, "eos_token"}, {unknown_token, "unk_token"}}) {
    AddedToken token = settings.named(key).value_or(AddedToken{});
    require(token.content == tokens.vocabulary()[id], config.source(), "the ", key,
            " of a ByT5Tokenizer must be ", tokens.vocabulary()[id]);
    if (config.at(key).is_string()) token.lstrip = token.rstrip = true;
    tokens.put(id, token);
  }
  add_listed_tokens(settings.listed(), tokens);
  add_special_tokens(settings, tokens);
  for (const auto& [id, token] : tokens.added()) {
    const bool has_outer_space = is_white_space(first_character(token.content).code) ||
                                 is_white_space(last_character(token.content).code);
    require(
        !token.single_word && !has_outer_space, config.source(), "the token \"", token.content,
        "\" is not supported in a ByT5Tokenizer: it is a single_word, or starts or ends with white space");
  }
  return byte_tokenizer(tokens, settings);
}

}  // namespace switchyard::detail
