// What the usual names of columns stand for.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include <switchyard/training/pairs/table.hpp>

namespace switchyard::detail {

inline bool is_ascii_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
inline bool is_letter(char c) { return is_ascii_letter(c) || (c & 0x80) != 0; }
inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// "Source Text" and "source-text" are both source_text.
inline std::string plain_name(std::string_view name) {
  std::string plain = lower_case(trimmed(name));
  std::ranges::replace_if(plain, [](char c) { return c == ' ' || c == '-'; }, '_');
  return plain;
}

/// `words` has a space on both sides of each.
inline bool is_among(std::string_view words, std::string_view name) {
  return words.contains(" " + plain_name(name) + " ");
}

/// The runs of ASCII letters. A capital after a small letter begins one, as in targetText.
inline List<std::string> words_of(std::string_view name) {
  List<std::string> words;
  char last = ' ';
  for (const char c : name) {
    if (is_ascii_letter(c)) {
      if (!is_ascii_letter(last) || (last >= 'a' && c < 'a')) words.emplace_back();
      words.back() += c;
    }
    last = c;
  }
  return words;
}

/// Whether `holds` is true of any word in `name`, or of its singular.
bool any_word(std::string_view name, const auto& holds) {
  return std::ranges::any_of(words_of(name), [&](std::string_view word) {
    return holds(word) || (word.ends_with('s') && holds(word.substr(0, word.size() - 1)));
  });
}

inline bool ends_with_word(std::string_view name, std::string_view among) {
  const List<std::string> words = words_of(name);
  return !words.empty() && is_among(among, words.back());
}

inline bool is_input_name(std::string_view name) {
  return is_among(
      " input inputs input_text source source_text src src_text prompt question instruction query problem "
      "text sentence document article dialogue ",
      name);
}

inline bool is_target_name(std::string_view name) {
  return is_among(
      " target targets target_text tgt tgt_text output outputs output_text completion response answer "
      "solution summary highlights label ",
      name);
}

/// These two name an input and a target in some files, and a row's origin and class in others.
inline bool is_two_sided_name(std::string_view name) { return is_among(" source label ", name); }

/// Whether such a column belongs to the pair, however short its values are.
inline bool is_content_name(std::string_view name) {
  name.remove_prefix(name.rfind('.') + 1);
  return !is_two_sided_name(name) &&
         (is_input_name(name) || is_target_name(name) ||
          is_among(" context prefix suffix system system_prompt instructions task passage premise hypothesis "
                   "choices options history hint ",
                   name));
}

/// What pandas calls its index, or what column_names() calls it where it has no name.
inline bool is_index_name(std::string_view name) {
  return name == "column 1" || name.starts_with("Unnamed: 0") || name.starts_with("__index_level_");
}

/// Each of several good answers to one input has its own id, score or date.
inline bool is_row_mark_name(std::string_view name) {
  return is_among(" no row ", name) ||
         ends_with_word(name,
                        " id ids uid uuid guid qid idx index hash url score weight date timestamp at "
                        "created updated ");
}

/// Whether such a column is about its row, as long as its values are short.
inline bool is_bookkeeping_name(std::string_view name) {
  const std::string plain = plain_name(name);
  return is_row_mark_name(name) || plain.starts_with("meta.") || plain.starts_with("metadata.") ||
         ends_with_word(name, " split fold subset dataset category annotator license ") ||
         is_among(
             " set origin domain tag tags difficulty quality rating time author model file filename link "
             "version status ",
             name);
}

inline bool is_language_name(std::string_view name) {
  return is_among(
      " ar bg bn cs da de el en es et fa fi fr he hi hu id it ja ko nl no pl pt ro ru sv sw ta th tr uk ur "
      "vi zh ara deu eng fra ger hin ita jpn por rus spa zho arabic bengali chinese czech dutch english "
      "french german hindi italian japanese korean polish portuguese romanian russian spanish turkish ",
      name);
}

/// Whether a word is common in headers, even if it does not tell an input from a target.
inline bool is_header_word(std::string_view word) {
  return is_content_name(word) || is_two_sided_name(word) ||
         is_among(" id column col word translation original corrected review sentiment title content ", word);
}

}  // namespace switchyard::detail
