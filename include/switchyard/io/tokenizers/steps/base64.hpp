// Base64, in which tokenizer.json holds SentencePiece's table of replacements.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include <switchyard/core/error.hpp>

namespace switchyard::detail {

inline constexpr std::string_view base64_digits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

inline std::string from_base64(std::string_view text, std::string_view source) {
  std::string bytes;
  std::size_t bits = 0;
  int held = 0;
  for (const char digit : text.substr(0, text.find('='))) {
    const std::size_t value = base64_digits.find(digit);
    require(value != std::string_view::npos, source, "expected base64");
    bits = bits << 6 | value;
    held += 6;
    if (held < 8) continue;
    held -= 8;
    bytes += static_cast<char>(bits >> held);
  }
  return bytes;
}

inline std::string to_base64(std::string_view bytes) {
  std::string text;
  for (std::size_t start = 0; start < bytes.size(); start += 3) {
    const std::string_view group = bytes.substr(start, 3);
    std::size_t bits = 0;
    for (std::size_t i = 0; i < 3; ++i)
      bits = bits << 8 | (i < group.size() ? static_cast<unsigned char>(group[i]) : 0U);
    for (std::size_t i = 0; i < 4; ++i)
      text += i <= group.size() ? base64_digits[bits >> (18 - 6 * i) & 63] : '=';
  }
  return text;
}

}  // namespace switchyard::detail
