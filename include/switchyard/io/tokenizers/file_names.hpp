// The files that a tokenizer may have in a model's folder.
#pragma once

#include <array>

namespace switchyard::detail::tokenizer_file {

inline constexpr const char* config = "tokenizer_config.json";
inline constexpr const char* description = "tokenizer.json";
inline constexpr const char* pieces = "spiece.model";
inline constexpr const char* llama_pieces = "tokenizer.model";
inline constexpr const char* vocabulary = "vocab.json";
inline constexpr const char* merges = "merges.txt";
inline constexpr const char* added_tokens = "added_tokens.json";
inline constexpr const char* special_tokens = "special_tokens_map.json";
inline constexpr const char* chat_template = "chat_template.jinja";
inline constexpr const char* further_chat_templates = "additional_chat_templates";  ///< A folder.

/// Tokenizer::save() writes no others.
inline constexpr std::array written{pieces, description, config};
/// Those that would overrule a saved tokenizer's files, if another tokenizer had left them.
inline constexpr std::array overruling{description, added_tokens, special_tokens, chat_template};
inline constexpr std::array all{config, description,  pieces,         llama_pieces, vocabulary,
                                merges, added_tokens, special_tokens, chat_template};

}  // namespace switchyard::detail::tokenizer_file
