// Unicode's composed forms, NFC and NFKC.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include <utf8proc.h>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/io/files/utf8.hpp>

namespace switchyard::detail {

/// Composes `codes`, which are decomposed, and empties them into `text`. utf8proc would sort a run of
/// combining marks in quadratic time, so that is done here.
inline void append_composed(List<utf8proc_int32_t>& codes, std::string& text) {
  const auto order = [](utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; };
  for (auto marks = codes.begin(); marks != codes.end();) {
    const auto starter = std::find_if(marks, codes.end(), [&](auto code) { return order(code) == 0; });
    if (starter - marks > 1) std::ranges::stable_sort(marks, starter, {}, order);
    marks = starter == codes.end() ? starter : starter + 1;
  }
  constexpr auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  codes.resize(utf8proc_normalize_utf32(codes.data(), codes.size(), options));
  for (const utf8proc_int32_t code : codes) append_character(code, text);
  codes.clear();
}

/// `text` is valid UTF-8. With `compatible`, the form is NFKC.
inline std::string composed(std::string_view text, bool compatible) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatible ? UTF8PROC_COMPAT : 0));
  // Nothing composes with an ASCII character after it. Nor with U+11A7, which utf8proc 2.8 would swallow.
  const auto stands_apart = [](Character character) {
    return character.code < 0x80 || character.code == 0x11A7;
  };
  std::string result;
  result.reserve(text.size());
  List<utf8proc_int32_t> codes;
  while (!text.empty()) {
    const Character character = first_character(text);
    text.remove_prefix(character.size);
    if (stands_apart(character) && !codes.empty()) append_composed(codes, result);
    if (character.size == 1 && stands_apart(first_character(text))) {
      result += static_cast<char>(character.code);
      continue;
    }
    std::array<utf8proc_int32_t, 18> parts{};  // U+FDFA has the most
    const Index count =
        utf8proc_decompose_char(character.code, parts.data(), std::ssize(parts), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + std::clamp<Index>(count, 0, std::ssize(parts)));
  }
  append_composed(codes, result);
  return result;
}

}  // namespace switchyard::detail
