// Finds a string or a regular expression in a text, with PCRE2.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <memory>
#include <new>
#include <string>
#include <string_view>

// Only the names that end in _8 are used, so the including program may choose any width.
#ifndef PCRE2_CODE_UNIT_WIDTH
#define PCRE2_CODE_UNIT_WIDTH 8
#endif
#include <pcre2.h>

#include <switchyard/core/basics/function_ref.hpp>
#include <switchyard/io/formats/json.hpp>
#include <switchyard/io/tokenizers/steps/pattern_syntax.hpp>

namespace switchyard::detail {

/// Immutable, so any number of threads may use it.
class Pattern {
 public:
  static Pattern regex(std::string_view expression, const std::string& source) {
    // Two shortcuts of PCRE2 10.42 lose matches, of \P{L}+\P{N} in ".." and of (?=a)b?a in "a".
    constexpr std::uint32_t no_shortcuts = PCRE2_NO_AUTO_POSSESS | PCRE2_NO_START_OPTIMIZE;
    return {in_pcre2_syntax(expression, source), PCRE2_UCP | PCRE2_MULTILINE | no_shortcuts, source};
  }

  /// {"String": …} or {"Regex": …}
  static Pattern from_json(const JsonObject& pattern) {
    if (pattern.has("String")) return {pattern.get<std::string>("String"), PCRE2_LITERAL, pattern.source()};
    return regex(pattern.get<std::string>("Regex"), pattern.source());
  }

  /// `text` must be valid UTF-8. PCRE2 would otherwise check all the rest of it before each match.
  void for_each_match(std::string_view text, FunctionRef<void(std::size_t, std::size_t)> on_match) const {
    const Owned<pcre2_match_data_8> match(pcre2_match_data_create_8(1, nullptr), pcre2_match_data_free_8);
    if (!match) throw std::bad_alloc();
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer_8(match.get());
    for (std::size_t from = 0; from < text.size() && find(text, from, match.get()); from = bounds[1])
      on_match(bounds[0], bounds[1]);
  }

 private:
  template <class T>
  using Owned = std::unique_ptr<T, void (*)(T*)>;

  Pattern(const std::string& expression, std::uint32_t options, const std::string& source) : source_(source) {
    int error = 0;
    PCRE2_SIZE error_at = 0;
    code_.reset(pcre2_compile_8(units(expression), expression.size(), options | PCRE2_UTF, &error, &error_at,
                                nullptr),
                pcre2_code_free_8);
    if (!code_) fail(source, "cannot compile the pattern ", expression, ": ", describe(error));
    std::uint32_t matches_nothing = 0;
    pcre2_pattern_info_8(code_.get(), PCRE2_INFO_MATCHEMPTY, &matches_nothing);
    require(matches_nothing == 0, source, "the pattern ", expression,
            " is not supported: it matches an empty text");
    pcre2_jit_compile_8(code_.get(), PCRE2_JIT_COMPLETE);  // where this fails, PCRE2 interprets the pattern
  }

  static PCRE2_SPTR8 units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR8>(text.data()); }

  static std::string describe(int error) {
    std::array<PCRE2_UCHAR8, 256> message{};
    pcre2_get_error_message_8(error, message.data(), message.size());
    return reinterpret_cast<const char*>(message.data());
  }

  bool find(std::string_view text, std::size_t from, pcre2_match_data_8* match) const {
    const auto run = [&](std::uint32_t options, pcre2_match_context_8* limits) {
      return pcre2_match_8(code_.get(), units(text), text.size(), from, options | PCRE2_NO_UTF_CHECK, match,
                           limits);
    };
    int result = run(0, nullptr);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT || result == PCRE2_ERROR_MATCHLIMIT) {
      // A very long match. The interpreter keeps its stack on the heap, and may take steps in proportion.
      const Owned<pcre2_match_context_8> limits(pcre2_match_context_create_8(nullptr),
                                                pcre2_match_context_free_8);
      if (!limits) throw std::bad_alloc();
      const auto steps = static_cast<std::uint32_t>(
          std::min<std::size_t>(1'000'000 + 16 * text.size(), std::numeric_limits<std::uint32_t>::max()));
      pcre2_set_match_limit_8(limits.get(), steps);
      result = run(PCRE2_NO_JIT, limits.get());
    }
    if (result < PCRE2_ERROR_NOMATCH)
      fail(source_, "cannot match this pattern in the text: ", describe(result));
    return result >= 0;
  }

  std::shared_ptr<pcre2_code_8> code_;
  std::string source_;
};

}  // namespace switchyard::detail
