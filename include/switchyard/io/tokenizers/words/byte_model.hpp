// ByT5's ids: padding, end and unknown, and then one for each byte.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <switchyard/io/files/utf8.hpp>
#include <switchyard/io/tokenizers/words/word_model.hpp>

namespace switchyard::detail {

class ByteModel final : public WordModel {
 public:
  static constexpr Token first_byte = 3;
  static constexpr Token last_byte = first_byte + 255;

  /// transformers names byte b by the character with the code b.
  static std::shared_ptr<const Vocabulary> vocabulary() {
    List<std::string> names{"<pad>", "</s>", "<unk>"};
    for (int byte = 0; byte < 256; ++byte) append_character(byte, names.emplace_back());
    return std::make_shared<const Vocabulary>(std::move(names));
  }

  static std::string spelling(Token id) { return {static_cast<char>(id - first_byte)}; }

  void append_ids(std::string_view word, List<Token>& ids) const override {
    for (const char byte : word) ids.push_back(first_byte + static_cast<unsigned char>(byte));
  }
  void append_unknown_runs(std::string_view /*word*/, List<std::string>& /*runs*/) const override {}
};

}  // namespace switchyard::detail
