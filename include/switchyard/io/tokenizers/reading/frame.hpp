// The post_processor of tokenizer.json, which puts special ids before and after a text's.
#pragma once

#include <span>
#include <string>

#include <switchyard/io/tokenizers/reading/added_tokens.hpp>
#include <switchyard/io/tokenizers/reading/classes.hpp>

namespace switchyard::detail {

/// One with the tokens of these roles around the text. A null role, or one without a token, adds nothing.
inline nlohmann::json frame_of_roles(const char* before, const char* after, const TokenizerSettings& settings,
                                     const TokenTable& tokens) {
  nlohmann::json frame{{"type", "TemplateProcessing"}, {"special_tokens", nlohmann::json::object()}};
  const auto add_role = [&](const char* key, nlohmann::json& parts) {
    const std::optional<Token> id = key == nullptr ? std::nullopt : id_of_role(key, settings, tokens);
    if (!id) return;
    const std::string& name = tokens.added().at(*id).content;
    parts.push_back({{"SpecialToken", {{"id", name}, {"type_id", 0}}}});
    frame["special_tokens"][name] = {
        {"id", name}, {"ids", nlohmann::json::array({*id})}, {"tokens", nlohmann::json::array({name})}};
  };
  const auto add_text = [&](const char* name, nlohmann::json& parts) {
    add_role(before, parts);
    parts.push_back({{"Sequence", {{"id", name}, {"type_id", 0}}}});
    add_role(after, parts);
  };
  add_text("A", frame["single"]);
  add_text("A", frame["pair"]);
  add_text("B", frame["pair"]);
  return frame;
}

/// The post_processor that transformers ends up with. It heeds add_bos_token and add_eos_token only in a
/// folder without a tokenizer.json.
inline nlohmann::json frame_of_class(TokenizerClass kind, const JsonObject& written, bool has_description,
                                     const TokenizerSettings& settings, const TokenTable& tokens) {
  if (kind == TokenizerClass::t5) return frame_of_roles(nullptr, "eos_token", settings, tokens);
  if (kind == TokenizerClass::roberta) return frame_of_roles("cls_token", "sep_token", settings, tokens);
  if (has_description)
    return kind != TokenizerClass::gpt_neox && written.has("post_processor") ? written.at("post_processor")
                                                                             : nlohmann::json();
  const JsonObject& config = settings.config();
  return frame_of_roles(config.get<bool>("add_bos_token", false) ? "bos_token" : nullptr,
                        config.get<bool>("add_eos_token", false) ? "eos_token" : nullptr, settings, tokens);
}

/// Fills in the opening and the closing.
inline void read_frame(const JsonObject& steps, Index ids, SpecialIds& special) {
  const auto checked = [&](const nlohmann::json& id) {
    if (!is_index(id) || id.get<Token>() < 0 || id.get<Token>() >= ids)
      fail(steps.source(), "the post_processor needs an id below ", ids, ", got ", excerpt(id));
    return id.get<Token>();
  };
  bool is_framed = false;
  for (const JsonObject& step : steps_of(steps, "post_processor", "processors")) {
    const auto type = step.get<std::string>("type");
    if (type == "ByteLevel") continue;  // it only moves offsets
    require(!std::exchange(is_framed, true), step.source(), "two steps that add tokens are not supported");
    if (type == "RobertaProcessing") {
      for (const auto& [key, side] : {std::pair{"cls", &special.opening}, {"sep", &special.closing}}) {
        if (array_at(step, key).size() != 2) step.refuse(key, "a token and its id");
        side->push_back(checked(step.at(key)[1]));
      }
      continue;
    }
    if (type != "TemplateProcessing")
      step.refuse("type", "ByteLevel, TemplateProcessing or RobertaProcessing");
    Index texts = 0;
    for (const nlohmann::json& values : array_at(step, "single")) {
      const JsonObject part(values, step.source());
      if (part.has("Sequence")) {
        ++texts;
        continue;
      }
      const JsonObject token =
          step.object("special_tokens").object(part.object("SpecialToken").get<std::string>("id"));
      for (const nlohmann::json& id : array_at(token, "ids"))
        (texts == 0 ? special.opening : special.closing).push_back(checked(id));
    }
    if (texts != 1) step.refuse("single", "a template with the text once");
  }
}

}  // namespace switchyard::detail
