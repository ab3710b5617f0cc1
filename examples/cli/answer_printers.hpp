// Prints generated answers as they come: as text, as JSON Lines, or as one JSON document.
#pragma once

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <functional>
#include <string>
#include <string_view>
#include <system_error>

#include <switchyard/models/batch.hpp>
#include <switchyard/models/special_tokens.hpp>

#include "command.hpp"

namespace cli {

/// A failure is an error at once, so that no more answers are made for nobody.
inline void print_now(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) return;
  sy::fail("standard output", "cannot be written: ", std::generic_category().message(errno));
}

/// Prints the texts of one batch as they grow, in the prompts' order.
class TextPrinter {
 public:
  using TextOf = std::function<std::string(Index prompt, std::span<const sy::Token>)>;

  TextPrinter(TextOf text_of, const sy::SpecialTokens& special, Index prompts, bool one_line_each)
      : text_of_(std::move(text_of)), special_(special), tokens_(prompts), one_line_each_(one_line_each) {}

  void add(Index prompt, sy::Token token) {
    tokens_[prompt].push_back(token);
    if (prompt != current_) return;
    while (current_ < tokens_.size() && !tokens_[current_].empty() &&
           special_.is_end(tokens_[current_].back()))
      end_line();
    if (current_ < tokens_.size()) print_new_text(false);
  }
  void finish() {
    while (current_ < tokens_.size()) end_line();
  }

 private:
  void print_new_text(bool is_whole) {
    std::string text = text_of_(current_, tokens_[current_]);
    // The last few bytes may still change: half a character, or a space that punctuation will remove.
    constexpr std::size_t unsettled = 6;
    if (!is_whole) text.resize(text.size() - std::min(text.size(), unsettled));
    std::string news;
    for (; printed_ < text.size(); ++printed_) {
      const char letter = text[printed_];
      if (one_line_each_ && (letter == '\n' || letter == '\r')) {
        news += letter == '\n' ? "\\n" : "\\r";
      } else {
        news += letter;
      }
    }
    if (is_whole) news += '\n';
    print_now(news);
  }
  void end_line() {
    print_new_text(true);
    printed_ = 0;
    ++current_;
  }

  TextOf text_of_;
  const sy::SpecialTokens& special_;
  sy::List<sy::List<sy::Token>> tokens_;
  bool one_line_each_;
  Index current_ = 0;
  std::size_t printed_ = 0;
};

/// Prints each result on a line of its own: alone, or in the list "results" of one document.
class JsonPrinter {
 public:
  explicit JsonPrinter(bool is_document) : is_document_(is_document) {}

  /// The comma goes before a result, so that its line can end before the next result is known.
  void add(const Json& result) {
    const std::string start = !is_document_ ? "" : has_begun_ ? "  , " : std::string(opening) + "\n    ";
    print_now(start + on_one_line(result) + '\n');
    has_begun_ = true;
  }

  /// `summary` has the document's other keys.
  void finish(const Json& summary) const {
    if (!is_document_) return;
    std::string text = has_begun_ ? "  ]" : std::string(opening) + ']';
    for (const auto& entry : summary.items())
      text += fmt::format(",\n  \"{}\": {}", entry.key(), on_one_line(entry.value()));
    print_now(text + "\n}\n");
  }

  [[nodiscard]] bool has_begun() const { return has_begun_; }

 private:
  static constexpr const char* opening = "{\n  \"results\": [";

  static std::string on_one_line(const Json& value) {
    return value.dump(-1, ' ', false, Json::error_handler_t::replace);
  }

  bool is_document_;
  bool has_begun_ = false;
};

}  // namespace cli
