// The regular expressions of tokenizer.json are Oniguruma's. This rewrites one for PCRE2, and refuses
// whatever the two might read differently.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include <switchyard/core/error.hpp>

namespace switchyard::detail {

/// Such as \p{L} or \P{Lu}. The length of the one that starts `text`, or 0.
inline std::size_t category_escape_size(std::string_view text) {
  const std::size_t close = text.substr(0, 6).find('}');
  const bool is_category = (text.starts_with("\\p{") || text.starts_with("\\P{")) &&
                           close != std::string_view::npos && std::string_view("CLMNPSZ").contains(text[3]);
  return is_category ? close + 1 : 0;
}

/// Where case is ignored, only Oniguruma takes ß for "ss", or folds a category. So such a group may hold only
/// small ASCII letters, and no pair that is also one character.
inline bool starts_a_plain_caseless_group(std::string_view text) {
  constexpr std::string_view opening = "(?i:";
  constexpr std::array ligatures{"ss", "st", "ff", "fi", "fl"};
  if (!text.starts_with(opening)) return false;
  const std::string_view body = text.substr(0, text.find(')')).substr(opening.size());
  return body.find_first_not_of("abcdefghijklmnopqrstuvwxyz'|[]") == std::string_view::npos &&
         std::ranges::all_of(ligatures, [&](const char* pair) { return !body.contains(pair); });
}

inline bool starts_a_shared_group(std::string_view text) {
  constexpr std::array kinds{"(?:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
  return (!text.starts_with("(?") && !text.starts_with("(*")) || starts_a_plain_caseless_group(text) ||
         std::ranges::any_of(kinds, [&](const char* kind) { return text.starts_with(kind); });
}

inline std::string in_pcre2_syntax(std::string_view pattern, std::string_view source) {
  // PCRE2's own \s also has U+180E, which is no longer white space.
  const std::string spaces = R"(\t-\r\x{85}\p{Z})";
  constexpr std::string_view shared_escapes = R"(dDfnrt !"#$%&'()*+,-./:;<=>?@[\]^_`{|}~)";
  std::string rewritten;
  bool in_class = false;
  for (std::string_view rest = pattern; !rest.empty();) {
    const auto accept_if = [&](bool is_shared) {
      require(is_shared, source, "the regular expression ", pattern, " is not supported from ",
              rest.substr(0, 12), " on");
    };
    std::size_t size = rest[0] == '\\' ? 2 : 1;
    if (rest.starts_with("\\s")) {
      rewritten += in_class ? spaces : "[" + spaces + "]";
    } else if (rest.starts_with("\\S")) {
      accept_if(!in_class);
      rewritten += "[^" + spaces + "]";
    } else {
      if (category_escape_size(rest) > 0) {
        size = category_escape_size(rest);
      } else if (rest[0] == '\\') {
        accept_if(rest.size() > 1 && shared_escapes.contains(rest[1]));
      } else if (in_class) {
        accept_if(rest[0] != '[' && !rest.starts_with("&&"));
        in_class = rest[0] != ']';
      } else {
        accept_if(starts_a_shared_group(rest) && !rest.starts_with("{,") && !rest.starts_with("}+") &&
                  !rest.starts_with("}?") && !rest.starts_with("[]") && !rest.starts_with("[^]"));
        in_class = rest[0] == '[';
      }
      rewritten += rest.substr(0, size);
    }
    rest.remove_prefix(size);
  }
  return rewritten;
}

}  // namespace switchyard::detail
