// The small tokenizers that make_cases.py writes.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <switchyard/io/tokenizer.hpp>

#include "support/temporary_folder.hpp"

inline const std::filesystem::path tokenizer_cases = SWITCHYARD_SOURCE_DIR "/tests/io/tokenizers/cases";

inline switchyard::Tokenizer tokenizer_case(const std::string& name) {
  return switchyard::Tokenizer::from_folder(tokenizer_cases / name);
}

inline switchyard::List<switchyard::Token> plain_ids(const switchyard::Tokenizer& tokenizer,
                                                     std::string_view text) {
  switchyard::List<switchyard::Token> ids;
  tokenizer.append_plain(text, ids);
  return ids;
}

/// A copy, to be changed.
struct CopiedTokenizer : TemporaryFolder {
  explicit CopiedTokenizer(const std::string& name) { copy(tokenizer_cases / name, path()); }

  [[nodiscard]] switchyard::Tokenizer read() const { return switchyard::Tokenizer::from_folder(path()); }
};
