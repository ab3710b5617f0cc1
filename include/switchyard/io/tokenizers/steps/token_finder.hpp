// Finds added tokens in a text: of those that start first, the longest.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include <switchyard/io/files/utf8.hpp>
#include <switchyard/io/tokenizers/steps/stretch.hpp>
#include <switchyard/io/tokenizers/token_table.hpp>

namespace switchyard::detail {

enum class SpecialText : std::uint8_t { recognised, plain };

class TokenFinder {
 public:
  struct Entry {
    Token id = 0;
    AddedToken token;
  };

  TokenFinder() = default;
  /// Python, in which transformers splits ByT5's text, counts U+001C to U+001F as white space too.
  TokenFinder(List<Entry> entries, bool strips_separators)
      : entries_(std::move(entries)), strips_separators_(strips_separators) {
    std::erase_if(entries_, [](const Entry& entry) { return entry.token.content.empty(); });
    std::ranges::stable_sort(entries_, {}, [](const Entry& entry) -> auto& { return entry.token.content; });
    for (const Entry& entry : entries_) {
      is_first_byte_[static_cast<unsigned char>(entry.token.content[0])] = true;
      has_ordinary_ = has_ordinary_ || !entry.token.special;
    }
  }

  void split(Stretch whole, SpecialText special, StretchSink on_text,
             FunctionRef<void(Token)> on_token) const {
    const std::string_view text = whole.text;
    const bool may_find = special == SpecialText::recognised ? !entries_.empty() : has_ordinary_;
    std::size_t done = 0;
    for (std::size_t next = 0; may_find && next < text.size();) {
      const Entry* found = longest_at_start(text.substr(next));
      if (found == nullptr) {
        ++next;
        continue;
      }
      const AddedToken& token = found->token;
      std::size_t begin = next;
      next += token.content.size();
      if (token.special && special == SpecialText::plain) continue;
      if (token.single_word && (is_in_words(last_character(text.substr(0, begin)).code) ||
                                is_in_words(first_character(text.substr(next)).code)))
        continue;
      if (token.lstrip)
        begin = begin <= done ? done : done + without_last_spaces(text.substr(done, begin - done));
      // The white space up to `done` has been measured before.
      const std::size_t end = token.rstrip ? after_spaces(text, std::max(next, done)) : next;
      if (begin > done) on_text(whole.part(done, begin));
      if (begin < end) on_token(found->id);
      done = end;
    }
    if (done < text.size()) on_text(whole.part(done, text.size()));
  }

 private:
  [[nodiscard]] const Entry* longest_at_start(std::string_view text) const {
    if (!is_first_byte_[static_cast<unsigned char>(text[0])]) return nullptr;
    const Entry* longest = nullptr;
    std::span<const Entry> candidates = entries_;
    for (std::size_t i = 0; i < text.size() && !candidates.empty(); ++i) {
      const auto byte_of = [i](const Entry& entry) {
        return i < entry.token.content.size() ? static_cast<unsigned char>(entry.token.content[i]) : -1;
      };
      const int byte = static_cast<unsigned char>(text[i]);
      candidates = {std::ranges::lower_bound(candidates, byte, {}, byte_of),
                    std::ranges::upper_bound(candidates, byte, {}, byte_of)};
      if (!candidates.empty() && candidates[0].token.content.size() == i + 1) longest = candidates.data();
    }
    return longest;
  }

  /// Letters, marks, digits, connectors such as _, the two joiners, and letters in circles or squares.
  static bool is_in_words(utf8proc_int32_t code) {
    if (code < 0) return false;
    const utf8proc_category_t category = utf8proc_category(code);
    const auto is_in_alphabet = [code](int first) { return code >= first && code < first + 26; };
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || code == 0x200C || code == 0x200D ||
           std::ranges::any_of(std::array{0x24B6, 0x24D0, 0x1F130, 0x1F150, 0x1F170}, is_in_alphabet);
  }

  [[nodiscard]] bool is_space(Character character) const {
    return is_white_space(character.code) ||
           (strips_separators_ && character.code >= 0x1C && character.code <= 0x1F);
  }

  [[nodiscard]] std::size_t without_last_spaces(std::string_view text) const {
    while (is_space(last_character(text))) text.remove_suffix(last_character(text).size);
    return text.size();
  }

  [[nodiscard]] std::size_t after_spaces(std::string_view text, std::size_t from) const {
    while (is_space(first_character(text.substr(from)))) from += first_character(text.substr(from)).size;
    return from;
  }

  List<Entry> entries_;  // in the order of their contents
  std::array<bool, 256> is_first_byte_{};
  bool has_ordinary_ = false;
  bool strips_separators_ = false;
};

}  // namespace switchyard::detail
