// The class of tokenizer that transformers' AutoTokenizer picks for a folder. Most classes take only the
// vocabulary from tokenizer.json, and bring their own steps.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <switchyard/io/tokenizers/reading/settings.hpp>

namespace switchyard::detail {

enum class TokenizerClass : std::uint8_t { as_written, t5, byt5, gpt2, roberta, gpt_neox, qwen2, llama };

/// Each name may also end in Fast. A class is saved under the first of its names.
inline constexpr auto tokenizer_class_names = std::to_array<std::pair<std::string_view, TokenizerClass>>({
    {"PreTrainedTokenizerFast", TokenizerClass::as_written},
    {"TokenizersBackend", TokenizerClass::as_written},
    {"T5Tokenizer", TokenizerClass::t5},
    {"MT5Tokenizer", TokenizerClass::t5},
    {"ByT5Tokenizer", TokenizerClass::byt5},
    {"GPT2Tokenizer", TokenizerClass::gpt2},
    {"RobertaTokenizer", TokenizerClass::roberta},
    {"GPTNeoXTokenizer", TokenizerClass::gpt_neox},
    {"Qwen2Tokenizer", TokenizerClass::qwen2},
    {"LlamaTokenizer", TokenizerClass::llama},
});

struct ModelTokenizer {
  std::string_view model_type;
  std::optional<TokenizerClass> usual{};
  bool overrules = false;  ///< Whether it is used even where the files name another class.
};

inline constexpr auto model_tokenizers = std::to_array<ModelTokenizer>({
    {""},
    {"switchyard"},
    {"switchyard_decoder"},
    {"llama"},
    {"deepseek_v3"},
    {"t5", TokenizerClass::t5},
    {"mt5", TokenizerClass::t5},
    {"switch_transformers", TokenizerClass::t5},
    {"gpt2", TokenizerClass::gpt2},
    {"roberta", TokenizerClass::roberta},
    {"gpt_neox", TokenizerClass::gpt_neox},
    {"olmoe", TokenizerClass::gpt_neox},
    {"qwen2", TokenizerClass::qwen2, true},
    {"qwen2_moe", TokenizerClass::qwen2},
    {"qwen3", TokenizerClass::qwen2},
    {"qwen3_moe", TokenizerClass::qwen2},
    {"granite", TokenizerClass::as_written, true},
    {"granitemoe", TokenizerClass::as_written, true},
    {"mistral", TokenizerClass::as_written, true},
    {"mixtral", TokenizerClass::as_written, true},
});

inline std::string name_of(TokenizerClass kind) {
  const auto is_it = [&](const auto& entry) { return entry.second == kind; };
  return std::string(std::ranges::find_if(tokenizer_class_names, is_it)->first);
}

inline std::optional<TokenizerClass> class_named_in(const JsonObject& config) {
  const std::optional<std::string> name = config.find<std::string>("tokenizer_class");
  if (!name) return std::nullopt;
  for (const auto& [known, kind] : tokenizer_class_names) {
    if (*name == known || *name == std::string(known) + "Fast") return kind;
  }
  config.refuse("tokenizer_class", "one of " + listed(tokenizer_class_names, ", ",
                                                      [](const auto& entry) { return entry.first; }));
}

/// Nothing where no file says which it is.
inline std::optional<TokenizerClass> class_for(const std::filesystem::path& folder,
                                               const TokenizerSettings& settings) {
  std::optional<TokenizerClass> named = class_named_in(settings.config());
  const bool has_description = is_present(folder / tokenizer_file::description);
  // transformers 5 no longer has this class, and falls back on the file.
  if (has_description && settings.config().get<std::string>("tokenizer_class", "").starts_with("MT5"))
    return TokenizerClass::as_written;
  // These two are ours as well, and go with any model.
  if (named == TokenizerClass::t5 || named == TokenizerClass::byt5) return named;
  if (!named && is_present(folder / tokenizer_file::pieces)) return TokenizerClass::t5;

  const JsonObject model = JsonObject::read_if_present(folder / "config.json");
  if (!named) named = class_named_in(model);
  const auto* found = std::ranges::find(model_tokenizers, model.get<std::string>("model_type", ""),
                                        &ModelTokenizer::model_type);
  if (found == model_tokenizers.end()) {
    require(
        named == TokenizerClass::as_written, model.source(), "the model_type ",
        excerpt(model.at("model_type")),
        " is not supported, and transformers picks the tokenizer's rules by it. To use the tokenizer all the "
        "same, copy its files to a folder without this one");
    return named;
  }
  const bool lacks_its_file = found->usual == TokenizerClass::as_written && !has_description;
  return !named || (found->overrules && !lacks_its_file) ? found->usual : named;
}

/// The special tokens that a class has unless the files name others.
inline nlohmann::json usual_special_tokens(TokenizerClass kind) {
  const char* end_of_text = "<|endoftext|>";
  switch (kind) {
    case TokenizerClass::t5:
    case TokenizerClass::byt5:
      return {{"eos_token", "</s>"}, {"unk_token", "<unk>"}, {"pad_token", "<pad>"}};
    case TokenizerClass::gpt2:
      return {{"bos_token", end_of_text}, {"eos_token", end_of_text}, {"unk_token", end_of_text}};
    case TokenizerClass::roberta:
      return {{"bos_token", "<s>"},   {"eos_token", "</s>"}, {"unk_token", "<unk>"},  {"sep_token", "</s>"},
              {"pad_token", "<pad>"}, {"cls_token", "<s>"},  {"mask_token", "<mask>"}};
    case TokenizerClass::gpt_neox:
      return {{"bos_token", end_of_text},
              {"eos_token", end_of_text},
              {"unk_token", end_of_text},
              {"pad_token", "<|padding|>"}};
    case TokenizerClass::qwen2:
      return {{"eos_token", end_of_text}, {"unk_token", end_of_text}, {"pad_token", end_of_text}};
    case TokenizerClass::llama:
      return {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
    case TokenizerClass::as_written:
      break;
  }
  return nlohmann::json::object();
}

}  // namespace switchyard::detail
