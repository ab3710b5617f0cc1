// SentencePiece's table of Unicode replacements, applied as transformers applies it.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

#include <utf8proc.h>

#include <switchyard/io/files/utf8.hpp>

namespace switchyard::detail {

/// The table is the size of a Darts double array whose keys are UTF-8, that array, and the replacements with
/// a zero after each.
class CharacterMap {
 public:
  explicit CharacterMap(std::string_view table) : table_(table) {}

  /// Whether every node and every rule points into the table. SentencePiece follows them unchecked.
  [[nodiscard]] bool is_whole() const {
    if (table_.size() < 8 || word_at(0) < 4 || word_at(0) > table_.size() - 4) return false;
    const std::uint32_t nodes = word_at(0) / 4;
    for (std::uint32_t node = 0; node < nodes; ++node) {
      if (node > 0 && (unit(node) & no_label) != 0) continue;
      if ((children(node) | 0xFF) >= nodes) return false;
      if (ends_a_rule(node) && replacement_start(node) >= table_.size()) return false;
    }
    return table_.back() == '\0';
  }

  /// A short grapheme is replaced as a whole if a rule starts it, and any other character by character.
  [[nodiscard]] std::string apply(std::string_view text) const {
    constexpr std::size_t longest_whole = 5;
    std::string result;
    while (!text.empty()) {
      std::string_view grapheme = text.substr(0, first_grapheme_size(text));
      text.remove_prefix(grapheme.size());
      if (const auto whole = grapheme.size() <= longest_whole ? replacement(grapheme) : std::nullopt) {
        result += *whole;
        continue;
      }
      while (!grapheme.empty()) {
        const std::string_view character = first_characters(grapheme, 1);
        grapheme.remove_prefix(character.size());
        result += replacement(character).value_or(character);
      }
    }
    return valid_utf8(result);
  }

  /// Whether a rule reads several characters. SentencePiece would apply it across graphemes too.
  [[nodiscard]] bool has_long_rule(std::uint32_t node = 0, int depth = 0) const {
    for (std::uint32_t byte = 1; byte < 256; ++byte) {
      const std::optional<std::uint32_t> next = child(node, byte);
      if (!next) continue;
      const bool starts_another = depth == 4 || (depth > 0 && (byte & 0xC0) != 0x80);
      if (starts_another || has_long_rule(*next, depth + 1)) return true;
    }
    return false;
  }

 private:
  static constexpr std::uint32_t no_label = 1U << 31;

  static std::size_t first_grapheme_size(std::string_view text) {
    // CR LF is the only pair of ASCII characters that forms one grapheme.
    if (text.size() > 1 && ((text[0] | text[1]) & 0x80) == 0 && text[0] != '\r') return 1;
    utf8proc_int32_t state = 0;
    Character last = first_character(text);
    std::size_t size = last.size;
    while (size < text.size()) {
      const Character next = first_character(text.substr(size));
      if (utf8proc_grapheme_break_stateful(last.code, next.code, &state)) break;
      size += next.size;
      last = next;
    }
    return size;
  }

  [[nodiscard]] std::uint32_t word_at(std::size_t start) const {
    std::uint32_t word = no_label;
    if (start + 4 <= table_.size()) std::memcpy(&word, table_.data() + start, 4);
    return word;
  }
  [[nodiscard]] std::uint32_t unit(std::uint32_t node) const { return word_at(4 + 4 * std::size_t{node}); }
  [[nodiscard]] std::uint32_t children(std::uint32_t node) const {
    return node ^ (unit(node) >> 10 << ((unit(node) & 0x200) >> 6));
  }
  [[nodiscard]] std::optional<std::uint32_t> child(std::uint32_t node, std::uint32_t byte) const {
    const std::uint32_t place = children(node) ^ byte;
    return byte != 0 && (unit(place) & (no_label | 0xFF)) == byte ? std::optional(place) : std::nullopt;
  }

  [[nodiscard]] bool ends_a_rule(std::uint32_t node) const { return (unit(node) & 0x100) != 0; }
  [[nodiscard]] std::size_t replacement_start(std::uint32_t node) const {
    return 4 + std::size_t{word_at(0)} + (unit(children(node)) & ~no_label);
  }

  /// That of the shortest rule that starts `text`. The table is whole.
  [[nodiscard]] std::optional<std::string_view> replacement(std::string_view text) const {
    std::optional<std::uint32_t> node = 0;
    for (const char byte : text) {
      node = child(*node, static_cast<unsigned char>(byte));
      if (!node) break;
      if (ends_a_rule(*node)) return table_.c_str() + replacement_start(*node);
    }
    return std::nullopt;
  }

  std::string table_;
};

}  // namespace switchyard::detail
