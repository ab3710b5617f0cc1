// Picks the reader for a tokenizer's files.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include <switchyard/io/tokenizers/reading/byte_tokenizer.hpp>
#include <switchyard/io/tokenizers/reading/t5_folder.hpp>

namespace switchyard::detail {

/// For a folder that has neither tokenizer.json nor spiece.model.
inline TokenizerParts older_byte_pairs_in(const std::filesystem::path& folder, TokenizerClass kind,
                                          TokenizerSettings settings) {
  require(!is_present(folder / tokenizer_file::llama_pieces), folder.string(),
          "tokenizer.model is not read: open the tokenizer in transformers and save it, which writes "
          "tokenizer.json");
  require(is_present(folder / tokenizer_file::vocabulary), folder.string(),
          "no tokenizer: expected tokenizer.json, spiece.model, vocab.json with merges.txt, or the "
          "tokenizer_config.json of a byte tokenizer");
  require(kind != TokenizerClass::as_written && kind != TokenizerClass::llama, folder.string(), "a ",
          name_of(kind), " needs tokenizer.json");
  return described_tokenizer(Description::from_vocabulary_and_merges(folder), false, kind,
                             std::move(settings));
}

inline TokenizerParts read_tokenizer_folder(const std::filesystem::path& folder) {
  require_model_folder(folder);
  TokenizerSettings settings = TokenizerSettings::read(folder);
  const std::optional<TokenizerClass> kind = class_for(folder, settings);
  if (kind == TokenizerClass::byt5) return byt5_with(std::move(settings));
  if (kind == TokenizerClass::t5) return t5_in(folder, std::move(settings));
  if (!is_present(folder / tokenizer_file::description))
    return older_byte_pairs_in(folder, kind.value_or(TokenizerClass::gpt2), std::move(settings));

  const Description description = Description::read(folder / tokenizer_file::description);
  if (!kind && description.vocab().is_array()) return t5_in(folder, std::move(settings));
  // DeepSeek's byte-level tokenizers are published under Llama's class, and transformers sees through that.
  const bool is_misnamed = kind == TokenizerClass::llama && WordSplitter(description.steps()).is_byte_level();
  return described_tokenizer(description, true, !kind || is_misnamed ? TokenizerClass::as_written : *kind,
                             std::move(settings));
}

inline TokenizerParts read_tokenizer_file(const std::filesystem::path& path) {
  if (path.extension() != ".json")
    return plain_t5(small_enough_to_parse(map_download(path)).text(), path.string());
  if (path.filename() == tokenizer_file::description && is_present(path) &&
      is_present(path.parent_path() / tokenizer_file::config))
    return read_tokenizer_folder(path.has_parent_path() ? path.parent_path() : ".");
  return described_tokenizer(Description::read(path), true, TokenizerClass::as_written,
                             TokenizerSettings(path.string()));
}

}  // namespace switchyard::detail
