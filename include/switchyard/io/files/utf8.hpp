// Checks, repairs and counts UTF-8.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include <utf8proc.h>

#include <switchyard/core/basics/size.hpp>

namespace switchyard {
namespace detail {

/// In bytes, or 0 where `text` starts with no character.
inline std::size_t first_character_size(std::string_view text) {
  utf8proc_int32_t ignored = 0;
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  return static_cast<std::size_t>(std::max<Index>(0, utf8proc_iterate(bytes, std::ssize(text), &ignored)));
}

/// A character that was cut short is one error and not one for each byte, as Unicode recommends.
inline std::size_t first_error_size(std::string_view text) {
  std::size_t size = std::min<std::size_t>(text.size(), 3);
  while (size > 1 && first_character_size(std::string(text.substr(0, size)) + "\x80\x80") <= size) --size;
  return size;
}

/// The first `most` characters of valid UTF-8.
inline std::string_view first_characters(std::string_view text, Index most) {
  std::size_t size = 0;
  for (Index i = 0; i < most; ++i) size += first_character_size(text.substr(size));
  return text.substr(0, size);
}

}  // namespace detail

/// How many bytes at the start of `text` are UTF-8.
inline std::size_t utf8_prefix_size(std::string_view text) {
  std::size_t size = 0;
  while (const std::size_t more = detail::first_character_size(text.substr(size))) size += more;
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
