// How much of a text a tokenizer cannot spell. A model learns <unk> in its place, and its loss looks good.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <switchyard/io/files/utf8.hpp>
#include <switchyard/io/tokenizer.hpp>

namespace switchyard {

/// What making a dataset does where over a tenth of the text is unknown to the tokenizer.
enum class IfUnknown { refuse, allow };

/// Characters are counted too, since a whole run of unknown ones makes only one token. A "<unk>" that the
/// text itself has is meant, and is not counted.
struct UnknownText {
  static constexpr double largest_share = 0.1;

  Index tokens = 0;
  Index unknown_tokens = 0;
  Index unknown_spaces = 0;  ///< Those of them that stand for line ends or tabs alone, and lose no words.
  Index characters = 0;      ///< Without white space.
  Index unknown_characters = 0;
  std::string example{};

  /// `ids` are those of `text`, without the tokenizer's opening and closing.
  void add(std::string_view text, std::span<const Token> ids, const Tokenizer& tokenizer) {
    tokens += std::ssize(ids);
    characters += count_characters(text);
    const std::optional<Token> unknown = tokenizer.unknown_id();
    if (!unknown || !std::ranges::contains(ids, *unknown)) return;
    for (const std::string& run : tokenizer.unknown_runs(text)) {
      ++unknown_tokens;
      unknown_characters += count_characters(run);
      unknown_spaces += count_characters(run) == 0 ? 1 : 0;
      if (count_characters(example) == 0) example = detail::first_characters(run, 12);
    }
  }

  [[nodiscard]] double token_share() const { return share(unknown_tokens, tokens); }
  [[nodiscard]] double character_share() const { return share(unknown_characters, characters); }
  [[nodiscard]] bool is_large() const {
    return std::max(share(unknown_tokens - unknown_spaces, tokens), character_share()) > largest_share;
  }

  /// `what` is "the inputs", for example.
  [[nodiscard]] std::string describe(std::string_view what) const {
    const auto percent = [](double part) { return std::ceil(1e4 * part - 1e-6) / 100; };
    return concat(percent(token_share()), "% of the tokens of ", what,
                  " are unknown to the tokenizer, and stand for ", percent(character_share()),
                  "% of the characters", unknown_characters > 0 ? ", such as \"" + example + '"' : "");
  }

  /// `permission` names what lets the caller go on all the same.
  void require_small(std::string_view what, std::string_view permission = "IfUnknown::allow") const {
    if (!is_large()) return;
    fail("data", describe(what),
         ". A model would learn <unk> in their place: use a tokenizer that covers this text, or give ",
         permission, " to go on all the same");
  }

 private:
  static Index count_characters(std::string_view text) {
    return std::ranges::count_if(text,
                                 [](unsigned char byte) { return byte > ' ' && (byte & 0xC0) != 0x80; });
  }

  /// Normalisation may turn one character into several.
  static double share(Index part, Index whole) {
    return part == 0 ? 0 : static_cast<double>(part) / static_cast<double>(std::max(part, whole));
  }
};

}  // namespace switchyard
