// Checks, repairs and counts UTF-8.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include <utf8proc.h>

#include <switchyard/core/basics/size.hpp>

namespace switchyard {
namespace detail {

struct Character {
  utf8proc_int32_t code = -1;
  std::size_t size = 0;  ///< In bytes, or 0 where there is no character.
};

inline Character first_character(std::string_view text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  if (!text.empty() && bytes[0] < 0x80) return {bytes[0], 1};
  utf8proc_int32_t code = 0;
  const Index size = utf8proc_iterate(bytes, std::ssize(text), &code);
  return size > 0 ? Character{code, static_cast<std::size_t>(size)} : Character{};
}

inline Character last_character(std::string_view text) {
  for (std::size_t size = 1; size <= std::min<std::size_t>(text.size(), 4); ++size) {
    const Character found = first_character(text.substr(text.size() - size));
    if (found.size == size) return found;
  }
  return {};
}

inline void append_character(utf8proc_int32_t code, std::string& text) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  text.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data()));
}

/// Unicode's White_Space property.
inline bool is_white_space(utf8proc_int32_t code) {
  if (code < 0xA0) return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85;
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

/// A character that was cut short is one error and not one for each byte, as Unicode recommends.
inline std::size_t first_error_size(std::string_view text) {
  std::size_t size = std::min<std::size_t>(text.size(), 3);
  while (size > 1 && first_character(std::string(text.substr(0, size)) + "\x80\x80").size <= size) --size;
  return size;
}

/// The first `most` characters of valid UTF-8.
inline std::string_view first_characters(std::string_view text, Index most) {
  std::size_t size = 0;
  for (Index i = 0; i < most; ++i) size += first_character(text.substr(size)).size;
  return text.substr(0, size);
}

/// The bytes at the end of `text` that start a character and do not finish it.
inline std::string_view unfinished_character(std::string_view text) {
  for (std::size_t size = 1; size <= std::min<std::size_t>(text.size(), 3); ++size) {
    const std::string_view end = text.substr(text.size() - size);
    if (static_cast<unsigned char>(end[0]) >= 0xC0) return first_character(end).size == 0 ? end : "";
  }
  return {};
}

}  // namespace detail

/// How many bytes at the start of `text` are UTF-8.
inline std::size_t utf8_prefix_size(std::string_view text) {
  std::size_t size = 0;
  while (const std::size_t more = detail::first_character(text.substr(size)).size) size += more;
  return size;
}

/// `text` with U+FFFD in place of whatever is not UTF-8.
inline std::string valid_utf8(std::string_view text) {
  std::string valid;
  while (true) {
    const std::size_t size = utf8_prefix_size(text);
    valid += text.substr(0, size);
    if (size == text.size()) return valid;
    valid += "\xEF\xBF\xBD";
    text.remove_prefix(size + detail::first_error_size(text.substr(size)));
  }
}

}  // namespace switchyard
