// Ids to text.
#pragma once

#include <charconv>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <switchyard/io/files/utf8.hpp>
#include <switchyard/io/tokenizers/token_table.hpp>

namespace switchyard::detail {

/// `piece` with a space for each U+2581.
inline std::string with_spaces(std::string_view piece) {
  std::string text;
  while (!piece.empty()) {
    const bool is_space = piece.starts_with(piece_space);
    text += is_space ? ' ' : piece.front();
    piece.remove_prefix(is_space ? piece_space.size() : 1);
  }
  return text;
}

/// As with_spaces(), but <0x41> is the byte that it names.
inline std::string with_spaces_and_bytes(std::string_view piece) {
  std::size_t byte = 0;
  if (piece.size() == 6) std::from_chars(piece.data() + 3, piece.data() + 5, byte, 16);
  return piece == byte_piece(byte) ? std::string{static_cast<char>(byte)} : with_spaces(piece);
}

/// transformers' clean_up_tokenization_spaces: no space before punctuation or inside an English contraction.
inline std::string tidied(std::string text) {
  for (const std::string_view loose : {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
    const std::string_view tight = loose.substr(1, loose.size() - (loose.back() == ' ' ? 2 : 1));
    for (std::size_t at = text.find(loose); at != std::string::npos;
         at = text.find(loose, at + tight.size())) {
      text.replace(at, loose.size(), tight);
    }
  }
  return text;
}

struct Spellings {
  List<std::string> bytes{};       ///< By id.
  bool drops_first_space = false;  ///< The one that encoding puts before the first word.
  bool tidies_spaces = false;
};

class Decoder {
 public:
  Decoder(Spellings spellings, const TokenTable& tokens, const SpecialIds& special)
      : spellings_(std::move(spellings)), is_special_(tokens.special_flags()) {
    for (const std::optional<Token>& id : {special.start, special.end, special.pad}) {
      if (id) spellings_.bytes[*id].clear();
    }
  }

  /// What `ids` add to the text of `prompt`.
  [[nodiscard]] std::string decode(std::span<const Token> prompt, std::span<const Token> ids,
                                   bool keep_special) const {
    const std::string before = bytes_of(prompt, keep_special);
    std::string text = std::string(unfinished_character(before)) + bytes_of(ids, keep_special);
    if (before.empty() && spellings_.drops_first_space && text.starts_with(' ')) text.erase(0, 1);
    return valid_utf8(spellings_.tidies_spaces ? tidied(std::move(text)) : text);
  }

 private:
  [[nodiscard]] std::string bytes_of(std::span<const Token> ids, bool keep_special) const {
    std::string bytes;
    for (const Token id : ids) {
      if (id >= 0 && id < is_special_.size() && (keep_special || is_special_[id] == 0))
        bytes += spellings_.bytes[id];
    }
    return bytes;
  }

  Spellings spellings_;
  List<std::uint8_t> is_special_;
};

}  // namespace switchyard::detail
