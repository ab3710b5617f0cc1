// The normalizer of tokenizer.json, which rewrites a text before it is cut into words.
#pragma once

#include <functional>
#include <string>

#include <switchyard/io/tokenizers/steps/base64.hpp>
#include <switchyard/io/tokenizers/steps/character_map.hpp>
#include <switchyard/io/tokenizers/steps/composition.hpp>
#include <switchyard/io/tokenizers/steps/pattern.hpp>
#include <switchyard/io/tokenizers/steps/step_list.hpp>
#include <switchyard/io/tokenizers/steps/stretch.hpp>

namespace switchyard::detail {

class Normalizer {
 public:
  Normalizer() = default;
  explicit Normalizer(const JsonObject& description) {
    for (const JsonObject& step : steps_of(description, "normalizer", "normalizers"))
      steps_.push_back(read_step(step));
  }

  [[nodiscard]] bool is_empty() const { return steps_.empty(); }

  [[nodiscard]] std::string apply(Stretch stretch) const {
    std::string text(stretch.text);
    for (const Step& step : steps_) text = step({text, stretch.place});
    return text;
  }

 private:
  using Step = std::function<std::string(Stretch)>;

  static Step read_step(const JsonObject& step) {
    const auto type = step.get<std::string>("type");
    if (type == "NFC" || type == "NFKC")
      return [compatible = type == "NFKC"](Stretch stretch) { return composed(stretch.text, compatible); };
    if (type == "Prepend") return prepend(step);
    if (type == "Replace") return replace(step);
    if (type == "Strip") return strip_right(step);
    if (type == "Precompiled") return precompiled(step);
    step.refuse("type", "NFC, NFKC, Prepend, Replace, Strip or Precompiled");
  }

  static Step prepend(const JsonObject& step) {
    return [prefix = step.get<std::string>("prepend")](Stretch stretch) {
      const bool is_due = !stretch.text.empty() && stretch.place != Stretch::Place::continuation;
      return std::string(is_due ? prefix : "").append(stretch.text);
    };
  }

  static Step replace(const JsonObject& step) {
    return [pattern = Pattern::from_json(step.object("pattern")),
            content = step.get<std::string>("content")](Stretch stretch) {
      std::string result;
      std::size_t done = 0;
      pattern.for_each_match(stretch.text, [&](std::size_t begin, std::size_t end) {
        result.append(stretch.text.substr(done, begin - done)).append(content);
        done = end;
      });
      return result.append(stretch.text.substr(done));
    };
  }

  static Step strip_right(const JsonObject& step) {
    if (step.get<bool>("strip_left")) step.refuse("strip_left", "false");
    return [strips = step.get<bool>("strip_right")](Stretch stretch) {
      std::string_view text = stretch.text;
      while (strips && is_white_space(last_character(text).code))
        text.remove_suffix(last_character(text).size);
      return std::string(text);
    };
  }

  static Step precompiled(const JsonObject& step) {
    CharacterMap map(from_base64(step.get<std::string>("precompiled_charsmap"), step.source()));
    if (!map.is_whole()) step.refuse("precompiled_charsmap", "a whole table of SentencePiece's");
    return [map = std::move(map)](Stretch stretch) { return map.apply(stretch.text); };
  }

  List<Step> steps_;
};

}  // namespace switchyard::detail
