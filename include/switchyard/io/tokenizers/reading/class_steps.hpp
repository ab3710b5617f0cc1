// The steps that each class of tokenizer has in transformers 5, in the form of tokenizer.json.
#pragma once

#include <string>

#include <switchyard/io/tokenizers/pieces/from_json.hpp>
#include <switchyard/io/tokenizers/reading/classes.hpp>

namespace switchyard::detail {

inline nlohmann::json sequence_of(const char* list_key, std::initializer_list<nlohmann::json> steps) {
  return {{"type", "Sequence"}, {list_key, std::vector(steps)}};
}

inline nlohmann::json byte_level_step(bool adds_space, bool splits) {
  return {
      {"type", "ByteLevel"}, {"add_prefix_space", adds_space}, {"trim_offsets", true}, {"use_regex", splits}};
}

inline nlohmann::json metaspace_step(const char* prepend_scheme, bool splits) {
  return {{"type", "Metaspace"},
          {"replacement", piece_space},
          {"prepend_scheme", prepend_scheme},
          {"split", splits}};
}

inline nlohmann::json t5_steps(const JsonObject& written) {
  const std::string map = t5_character_map(written);
  const nlohmann::json marks = metaspace_step("always", true);
  return {
      {"normalizer", map.empty() ? nlohmann::json()
                                 : nlohmann::json{{"type", "Precompiled"}, {"precompiled_charsmap", map}}},
      {"pre_tokenizer", sequence_of("pretokenizers", {{{"type", "WhitespaceSplit"}}, marks})},
      {"model", {{"type", "Unigram"}}},
      {"decoder", marks}};
}

inline nlohmann::json llama_steps(const JsonObject& config) {
  const bool adds_space = config.get<bool>("add_prefix_space", true);
  const char* scheme = !adds_space ? "never" : config.get<bool>("legacy", false) ? "always" : "first";
  return {{"normalizer", nullptr},
          {"pre_tokenizer", metaspace_step(scheme, false)},
          {"model", {{"type", "BPE"}, {"fuse_unk", true}, {"byte_fallback", true}}},
          {"decoder",
           sequence_of("decoders",
                       {{{"type", "Replace"}, {"pattern", {{"String", piece_space}}}, {"content", " "}},
                        {{"type", "ByteFallback"}},
                        {{"type", "Fuse"}},
                        {{"type", "Strip"}, {"content", " "}, {"start", adds_space ? 1 : 0}, {"stop", 0}}})}};
}

inline nlohmann::json byte_level_steps(TokenizerClass kind, const JsonObject& config) {
  const bool is_qwen = kind == TokenizerClass::qwen2;
  const nlohmann::json bytes = byte_level_step(config.get<bool>("add_prefix_space", false), !is_qwen);
  const char* qwen_words =
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const nlohmann::json split{
      {"type", "Split"}, {"pattern", {{"Regex", qwen_words}}}, {"behavior", "Isolated"}, {"invert", false}};
  return {{"normalizer",
           is_qwen || kind == TokenizerClass::gpt_neox ? nlohmann::json{{"type", "NFC"}} : nlohmann::json()},
          {"pre_tokenizer", is_qwen ? sequence_of("pretokenizers", {split, bytes}) : bytes},
          {"model", {{"type", "BPE"}}},
          {"decoder", byte_level_step(true, true)}};
}

/// What the class puts in place of the `written` normalizer, pre_tokenizer, model and decoder.
inline nlohmann::json steps_of_class(TokenizerClass kind, const JsonObject& written,
                                     const JsonObject& config) {
  if (kind == TokenizerClass::as_written) return nlohmann::json::object();
  if (kind == TokenizerClass::t5) return t5_steps(written);
  return kind == TokenizerClass::llama ? llama_steps(config) : byte_level_steps(kind, config);
}

}  // namespace switchyard::detail
