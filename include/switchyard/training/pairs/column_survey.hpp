// Tells a column of text, which must not be left out unasked, from one of ids, scores or tags.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <unordered_set>

#include <switchyard/training/pairs/column_names.hpp>

namespace switchyard::detail {

inline Index count_words(std::string_view text) {
  Index words = 0;
  bool in_word = false;
  for (const char letter : text) {
    const bool is_space = letter == ' ' || letter == '\t' || letter == '\n';
    words += !is_space && !in_word ? 1 : 0;
    in_word = !is_space;
  }
  return words;
}

/// A number, a date, an id, a web address, or a word for true, false or nothing.
inline bool is_code(std::string_view value) {
  const auto is_made_of = [&](std::string_view signs, bool letters) {
    return std::ranges::all_of(value, [&](char c) {
      return is_digit(c) || (letters && (c & 0x80) == 0 && is_letter(c)) ||
             signs.find(c) != std::string_view::npos;
    });
  };
  if (std::ranges::any_of(value, is_digit) && (is_made_of(" .,:/-%$", false) || is_made_of("_.:/-+#", true)))
    return true;
  if (value.starts_with("http://") || value.starts_with("https://")) return count_words(value) == 1;
  return is_among(" true false nan na n/a null none inf _inf ", value.substr(0, 8));
}

/// It keeps views of the cells that it is given.
class ColumnSurvey {
 public:
  void add(const Cell& cell) {
    const std::string_view value = trimmed(cell.text);
    if (value.empty() || cell.kind == Cell::Kind::not_finite) return;
    is_filled_ = true;
    if (is_code(value)) return;
    ++worded_;
    most_words_ = std::max(most_words_, count_words(value));
    has_long_value_ = has_long_value_ || value.size() > longest_tag;
    has_task_prefix_ = has_task_prefix_ || value.ends_with(':');
    if (std::ssize(tags_) <= most_tags) tags_.insert(value);
  }

  /// In doubt it is text, since a refusal costs a flag, and half an input costs the run.
  [[nodiscard]] bool holds_text(std::string_view name) const {
    if (is_content_name(name)) return is_filled_;
    if (worded_ == 0) return false;
    if (has_long_value_ || has_task_prefix_ || most_words_ > most_words_in_tag) return true;
    if (is_metadata_name(name)) return false;
    const bool repeats = std::ssize(tags_) <= std::min(most_tags, worded_ / 2);
    return !repeats || (most_words_ > 1 && !is_two_sided_name(name));
  }

 private:
  static constexpr std::size_t longest_tag = 64;
  static constexpr Index most_words_in_tag = 4;
  static constexpr Index most_tags = 64;

  bool is_filled_ = false;
  Index worded_ = 0;
  Index most_words_ = 0;
  bool has_long_value_ = false;
  bool has_task_prefix_ = false;
  std::unordered_set<std::string_view> tags_;
};

}  // namespace switchyard::detail
