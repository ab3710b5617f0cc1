// Tells a column of text, which must not be left out unasked, from one of mere bookkeeping.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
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

/// One number, or a word for true, false or nothing. "3+9" and "1 4 7" are none.
inline bool is_number(std::string_view value) {
  if (value.starts_with('$')) value.remove_prefix(1);
  if (value.ends_with('%')) value.remove_suffix(1);
  std::string number(value);
  std::ranges::replace(number, ',', '.');
  double ignored = 0;
  const char* end = number.data() + number.size();
  return std::from_chars(number.data(), end, ignored).ptr == end || is_among(" true false ", value);
}

/// A time of day may follow the date.
inline bool is_date(std::string_view value) {
  std::string shape(value.substr(0, value.find_first_of(" T")));
  std::ranges::replace_if(shape, is_digit, '9');
  return value.find_first_not_of("0123456789-/.:+ TZAPMUC") == std::string_view::npos &&
         is_among(" 9999_99_99 9999/99/99 99.99.9999 99/99/9999 9/99/9999 99/9/9999 9/9/9999 ", shape);
}

/// A hash, a UUID or a web address.
inline bool is_id(std::string_view value) {
  if (value.starts_with("http://") || value.starts_with("https://")) return count_words(value) == 1;
  return value.size() >= 16 &&
         lower_case(value).find_first_not_of("0123456789abcdef-") == std::string::npos &&
         std::ranges::any_of(value, is_ascii_letter);
}

enum class ColumnRole : std::uint8_t {
  bookkeeping,  ///< Also an empty column.
  figures,      ///< Numbers, dates or ids under a name that says nothing.
  text
};

/// It keeps views of the cells that it is given.
class ColumnSurvey {
 public:
  void add(const Cell& cell) {
    const std::string_view value = trimmed(cell.text);
    if (value.empty() || is_among(" nan na n/a null ", value.substr(0, 8))) return;
    is_filled_ = true;
    const bool is_list = cell.kind != Cell::Kind::text && cell.kind != Cell::Kind::not_finite;
    if (!is_list && is_id(value)) return;
    has_only_ids_ = false;
    if (!is_list && (is_number(value) || is_date(value))) return;
    ++worded_;
    is_short_ = is_short_ && value.size() <= longest_tag && count_words(value) <= most_words_in_tag;
    has_only_words_ = has_only_words_ && std::ranges::any_of(value, is_letter);
    if (std::ssize(tags_) <= most_tags) tags_.insert(value);
  }

  /// In doubt it is text, since a refusal costs a flag, and half an input costs the run.
  [[nodiscard]] ColumnRole role(std::string_view name) const {
    if (!is_filled_) return ColumnRole::bookkeeping;
    if (is_content_name(name) || !is_short_) return ColumnRole::text;
    if (is_bookkeeping(name)) return ColumnRole::bookkeeping;
    return worded_ == 0 ? ColumnRole::figures : ColumnRole::text;
  }

  [[nodiscard]] bool has_only_ids() const { return has_only_ids_; }

 private:
  static constexpr std::size_t longest_tag = 64;
  static constexpr Index most_words_in_tag = 4;
  static constexpr Index most_tags = 64;

  [[nodiscard]] bool is_bookkeeping(std::string_view name) const {
    if (is_index_name(name)) return worded_ == 0;
    // An origin or a class repeats, and an input or a target seldom does.
    if (is_two_sided_name(name))
      return has_only_words_ && std::ssize(tags_) <= std::min(most_tags, worded_ / 2);
    // A language that varies may be the one to answer in.
    if (is_among(" lang language locale ", name)) return tags_.size() == 1;
    return is_bookkeeping_name(name);
  }

  bool is_filled_ = false;
  bool is_short_ = true;
  bool has_only_ids_ = true;
  bool has_only_words_ = true;
  Index worded_ = 0;
  std::unordered_set<std::string_view> tags_;
};

}  // namespace switchyard::detail
