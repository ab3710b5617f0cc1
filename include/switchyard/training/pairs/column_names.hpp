// What the usual names of columns stand for.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include <switchyard/training/pairs/table.hpp>

namespace switchyard::detail {

inline bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c & 0x80) != 0; }
inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// "Source Text" and "source-text" are both source_text.
inline std::string plain_name(std::string_view name) {
  std::string plain = lower_case(trimmed(name));
  std::ranges::replace_if(
      plain, [](char c) { return c == ' ' || c == '-'; }, '_');
  return plain;
}

/// `words` has a space on both sides of each.
inline bool is_among(std::string_view words, std::string_view name) {
  return words.find(" " + plain_name(name) + " ") != std::string_view::npos;
}

/// Whether `holds` is true of any run of letters in `name`.
bool any_word(std::string_view name, const auto& holds) {
  while (!name.empty()) {
    const auto size = static_cast<std::size_t>(std::ranges::find_if_not(name, is_letter) - name.begin());
    if (size > 0 && holds(name.substr(0, size))) return true;
    name.remove_prefix(std::min(size + 1, name.size()));
  }
  return false;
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

/// Whether such a column is about its row, as long as its values are short.
inline bool is_metadata_name(std::string_view name) {
  const std::string plain = plain_name(name);
  const std::string last_word = plain.substr(plain.find_last_of("_.") + 1);
  return plain.starts_with("meta.") || plain.starts_with("metadata.") ||
         is_among(
             " id ids uid uuid guid qid idx index no number row key hash score rating weight split set fold "
             "subset dataset origin domain category topic genre type kind tag tags difficulty level quality "
             "lang language locale date time timestamp at created updated author annotator user model url "
             "file filename path license version status meta metadata ",
             last_word);
}

inline bool is_language_name(std::string_view name) {
  return is_among(
      " ar bg bn cs da de el en es et fa fi fr he hi hu id it ja ko nl no pl pt ro ru sv sw ta th tr uk ur "
      "vi "
      "zh ara deu eng fra ger hin ita jpn por rus spa zho arabic bengali chinese czech dutch english french "
      "german hindi italian japanese korean polish portuguese romanian russian spanish turkish ",
      name);
}

/// Whether a word is common in headers, even if it does not tell an input from a target.
inline bool is_header_word(std::string_view word) {
  return is_content_name(word) || is_two_sided_name(word) ||
         is_among(" id column col word translation original corrected review sentiment title content ", word);
}

}  // namespace switchyard::detail
