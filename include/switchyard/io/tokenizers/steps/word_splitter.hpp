// The pre_tokenizer of tokenizer.json, which cuts a text into words. No token spans two of them.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include <switchyard/io/tokenizers/steps/pattern.hpp>
#include <switchyard/io/tokenizers/steps/step_list.hpp>
#include <switchyard/io/tokenizers/steps/stretch.hpp>
#include <switchyard/io/tokenizers/vocabulary.hpp>

namespace switchyard::detail {

/// "always", "first" or "never". Older files have only add_prefix_space.
inline std::string prepend_scheme_of(const JsonObject& metaspace) {
  if (metaspace.get<std::string>("replacement") != piece_space) metaspace.refuse("replacement", "U+2581");
  if (!metaspace.get<bool>("add_prefix_space", true)) return "never";
  auto scheme = metaspace.get<std::string>("prepend_scheme", "always");
  if (scheme != "always" && scheme != "first" && scheme != "never")
    metaspace.refuse("prepend_scheme", "always, first or never");
  return scheme;
}

class WordSplitter {
 public:
  WordSplitter() = default;
  explicit WordSplitter(const JsonObject& description) {
    for (const JsonObject& step : steps_of(description, "pre_tokenizer", "pretokenizers")) {
      require(!is_byte_level_, step.source(), "a step after ByteLevel is not supported");
      require(steps_.size() < most_nesting, step.source(), "more than ", most_nesting,
              " steps are not supported");
      add_step(step);
    }
  }

  /// Whether the vocabulary spells bytes, and not characters. The words are handed on as they are.
  [[nodiscard]] bool is_byte_level() const { return is_byte_level_; }

  void split(Stretch stretch, StretchSink on_word, Index first_step = 0) const {
    if (first_step == steps_.size()) return on_word(stretch);
    steps_[first_step](stretch, [&](Stretch part) { split(part, on_word, first_step + 1); });
  }

 private:
  using Step = std::function<void(Stretch, StretchSink)>;
  enum class Keep : std::uint8_t { all, matches, gaps };

  void add_step(const JsonObject& step) {
    const auto type = step.get<std::string>("type");
    const auto add_regex = [&](std::string_view expression, Keep keep) {
      steps_.push_back(cut(Pattern::regex(expression, step.source()), keep));
    };
    if (type == "Split") {
      const auto behavior = step.get<std::string>("behavior");
      if (behavior != "Isolated" && behavior != "Removed") step.refuse("behavior", "Isolated or Removed");
      const Keep remaining = step.get<bool>("invert", false) ? Keep::matches : Keep::gaps;
      steps_.push_back(
          cut(Pattern::from_json(step.object("pattern")), behavior == "Isolated" ? Keep::all : remaining));
    } else if (type == "Digits") {
      add_regex(step.get<bool>("individual_digits") ? R"(\p{N})" : R"(\p{N}+)", Keep::all);
    } else if (type == "WhitespaceSplit") {
      add_regex(R"(\S+)", Keep::matches);
    } else if (type == "Metaspace") {
      steps_.push_back(mark_spaces(prepend_scheme_of(step)));
      if (step.get<bool>("split", true)) steps_.emplace_back(cut_before_marks);
    } else if (type == "ByteLevel") {
      is_byte_level_ = true;
      if (step.get<bool>("add_prefix_space")) steps_.emplace_back(start_with_space);
      if (step.get<bool>("use_regex", true))  // GPT-2's rule
        add_regex(R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)", Keep::all);
    } else {
      step.refuse("type", "Split, Digits, WhitespaceSplit, Metaspace or ByteLevel");
    }
  }

  static Step cut(Pattern pattern, Keep keep) {
    return [pattern = std::move(pattern), keep](Stretch stretch, StretchSink on_part) {
      std::size_t done = 0;
      const auto pass_gap = [&](std::size_t end) {
        if (keep != Keep::matches && done < end) on_part(stretch.part(done, end));
      };
      pattern.for_each_match(stretch.text, [&](std::size_t begin, std::size_t end) {
        pass_gap(begin);
        if (keep != Keep::gaps) on_part(stretch.part(begin, end));
        done = end;
      });
      pass_gap(stretch.text.size());
    };
  }

  static Step mark_spaces(const std::string& scheme) {
    return [at_start = scheme != "never", inside = scheme == "always"](Stretch stretch, StretchSink on_part) {
      const bool is_due = stretch.place == Stretch::Place::inside
                              ? inside
                              : at_start && stretch.place == Stretch::Place::text_start;
      const bool has_one = stretch.text.starts_with(' ') || stretch.text.starts_with(piece_space);
      std::string marked(is_due && !has_one ? piece_space : "");
      for (const char& letter : stretch.text)
        marked += letter == ' ' ? piece_space : std::string_view(&letter, 1);
      on_part({marked, stretch.place});
    };
  }

  static void cut_before_marks(Stretch stretch, StretchSink on_part) {
    for (std::size_t begin = 0; begin < stretch.text.size();) {
      const std::size_t end = std::min(stretch.text.find(piece_space, begin + 1), stretch.text.size());
      on_part(stretch.part(begin, end));
      begin = end;
    }
  }

  static void start_with_space(Stretch stretch, StretchSink on_part) {
    if (stretch.text.starts_with(' ') || stretch.place == Stretch::Place::continuation)
      return on_part(stretch);
    on_part({std::string(" ").append(stretch.text), stretch.place});
  }

  List<Step> steps_;
  bool is_byte_level_ = false;
};

}  // namespace switchyard::detail
