// GenerateOptions from a folder's generation settings, read as transformers reads them.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <string>
#include <utility>

#include <switchyard/core/basics/function_ref.hpp>
#include <switchyard/io/folders/generation_config.hpp>
#include <switchyard/models/decoding/options.hpp>

namespace switchyard {

/// The options, and what became of the model's settings. Those that are neutral or overridden are not listed.
struct GenerationChoice {
  GenerateOptions options{};
  std::string file{};  ///< The name of the file that the settings came from.
  nlohmann::json applied = nlohmann::json::object();
  /// They are not implemented, or belong to a method that is not in use.
  nlohmann::json unapplied = nlohmann::json::object();
  /// They are in config.json, and generation_config.json takes its place.
  nlohmann::json superseded = nlohmann::json::object();
};

namespace detail {

/// Whether a key of generation_config.json is only about transformers' speed or the form of its result.
inline bool leaves_text_alone(std::string_view key) {
  constexpr std::array parts{"cache",       "compile",      "assistant",   "output_",
                             "return_dict", "lookbehind",   "lookup",      "low_memory",
                             "chunk_size",  "max_matching", "_commit_hash"};
  return key == "bos_token_id" ||
         std::ranges::any_of(parts, [&](const char* part) { return key.contains(part); });
}

/// Python takes 512.0 for 512, and a huge limit is a model's way to have none.
inline nlohmann::json as_meant(const std::string& key, const nlohmann::json& value) {
  if (!value.is_number()) return value;
  const auto number = value.get<double>();
  if ((key == "max_length" || key == "max_new_tokens") && number > longest_sequence) return longest_sequence;
  constexpr double largest_exact = 0x1p53;
  if (number == std::floor(number) && std::abs(number) < largest_exact) return static_cast<Index>(number);
  return value;
}

/// The settings that someone chose. Two of transformers' defaults differ from ours, and so are choices,
/// except in old files, which spell out every default.
inline nlohmann::json chosen_settings(const nlohmann::json& settings) {
  nlohmann::json chosen = nlohmann::json::object();
  Index defaults = 0;
  for (const auto& entry : settings.items()) {
    const nlohmann::json& value = entry.value();
    if (value.empty() || leaves_text_alone(entry.key())) continue;
    if (value == generation_defaults().value(entry.key(), nlohmann::json())) {
      ++defaults;
    } else {
      chosen[entry.key()] = as_meant(entry.key(), value);
    }
  }
  constexpr Index most_defaults_by_hand = 6;
  for (const char* key : {"max_length", "top_k"}) {
    if (defaults <= most_defaults_by_hand && settings.contains(key) && !settings[key].is_null())
      chosen[key] = as_meant(key, settings[key]);
  }
  return chosen;
}

/// A list of ids, or one id alone.
inline List<Token> read_tokens(const JsonObject& from, const std::string& key, const nlohmann::json& ids) {
  List<Token> tokens;
  for (const nlohmann::json& id : ids) {
    if (ids.is_object() || !is_index(id) || id < 0) from.refuse(key, "made of token ids");
    tokens.push_back(id.get<Token>());
  }
  return tokens;
}

/// Takes each setting from the caller, or else from the model.
class GenerationChooser {
 public:
  GenerationChooser(JsonObject own, JsonObject overrides, SpecialTokens tokens = {},
                    bool is_decoder_only = false)
      : tokens_(std::move(tokens)),
        is_decoder_only_(is_decoder_only),
        own_(std::move(own)),
        overrides_(std::move(overrides)),
        unused_overrides_(overrides_.values()) {
    choice_.unapplied = own_.values();
    choose_length("max_new_tokens", "max_length", options().max_new_tokens, options().model_max_length);
    choose_length("min_new_tokens", "min_length", options().min_new_tokens, options().model_min_length);
    choose_method();
    take("repetition_penalty", options().repetition_penalty);
    take("no_repeat_ngram_size", options().no_repeat_ngram_size);
    // transformers forces it only behind a single token, which a prompt seldom is.
    if (!is_decoder_only_ || is_overridden("forced_bos_token_id"))
      choose_forced_token("forced_bos_token_id", options().forced_first_token);
    choose_forced_token("forced_eos_token_id", options().forced_last_token);
    choose_bans();
    require(unused_overrides_.empty(), overrides_.source(),
            "these settings would have no effect: ", excerpt(unused_overrides_));
  }

  [[nodiscard]] const GenerationChoice& choice() const { return choice_; }

 private:
  using Key = const std::string&;

  GenerateOptions& options() { return choice_.options; }
  [[nodiscard]] bool is_overridden(Key key) const { return overrides_.values().contains(key); }
  [[nodiscard]] const JsonObject& source_of(Key key) const { return is_overridden(key) ? overrides_ : own_; }

  /// Calls `set(source)` if the setting has a value. A null among the overrides switches it off.
  void take_with(Key key, FunctionRef<void(const JsonObject&)> set) {
    choice_.unapplied.erase(key);
    unused_overrides_.erase(key);
    if (!source_of(key).has(key)) return;
    set(source_of(key));
    try {
      options().validate();
    } catch (const Error& error) {
      if (is_overridden(key)) throw;
      fail(own_.source(), key, " cannot be ", excerpt(own_.at(key)), " (", error.what(), ")");
    }
    if (!is_overridden(key)) choice_.applied[key] = own_.at(key);
  }
  template <class Value>
  void take(Key key, Value& value) {
    take_with(key, [&](const JsonObject& from) { value = from.get<Value>(key); });
  }

  /// A total length gives way to a number of new tokens. It counts the decoder's start token, or a
  /// decoder-only model's prompt.
  void choose_length(Key new_tokens, Key total, Index& length, Index& with_prompt) {
    if (is_overridden(new_tokens) || (own_.has(new_tokens) && !is_overridden(total))) {
      take(new_tokens, length);
      if (is_overridden(new_tokens)) choice_.unapplied.erase(total);
    } else {
      take_with(total, [&](const JsonObject& from) {
        const auto counted = from.get<Index>(total);
        length = is_decoder_only_ ? GenerateOptions::by_model : std::max<Index>(counted, 1) - 1;
        if (is_decoder_only_) with_prompt = counted;
      });
      choice_.unapplied.erase(new_tokens);
    }
  }

  /// Sampling within a beam search is not implemented. The caller's method wins, and otherwise the beams.
  void choose_method() {
    const bool caller_samples = overrides_.get<bool>("do_sample", false);
    if (caller_samples && !is_overridden("num_beams")) {
      choice_.unapplied.erase("num_beams");
    } else {
      take("num_beams", options().beams);
    }
    if (options().beams == 1 || is_overridden("do_sample")) {
      take_with("do_sample", [&](const JsonObject& from) {
        if (from.get<bool>("do_sample")) options().sampling.emplace();
      });
    }
    if (options().sampling) choose_sampling(*options().sampling);
    if (options().beams == 1) return;
    take("length_penalty", options().length_penalty);
    take_with("early_stopping", [&](const JsonObject& from) {
      const nlohmann::json& value = from.at("early_stopping");
      if (!value.is_boolean() && value != "never") from.refuse("early_stopping", R"(true, false or "never")");
      options().early_stopping = value == "never"    ? EarlyStopping::never
                                 : value.get<bool>() ? EarlyStopping::at_once
                                                     : EarlyStopping::heuristic;
    });
  }

  void choose_sampling(Sampling& sampling) {
    // A model that asks for sampling was tried out under transformers' default.
    if (own_.has("do_sample") && !own_.has("top_k") && !is_overridden("top_k")) {
      sampling.top_k = generation_defaults()["top_k"].get<Index>();
      choice_.applied["top_k"] = sampling.top_k;
    }
    take("temperature", sampling.temperature);
    take("top_k", sampling.top_k);
    take("top_p", sampling.top_p);
  }

  void choose_forced_token(Key key, std::optional<Token>& token) {
    take_with(key, [&](const JsonObject& from) {
      const List<Token> tokens = read_tokens(from, key, from.at(key));
      if (tokens.size() != 1) from.refuse(key, "one token id");
      token = tokens[0];
    });
  }

  void choose_bans() {
    List<List<Token>>& banned = options().banned_sequences;
    take_with("bad_words_ids", [&](const JsonObject& from) {
      for (const nlohmann::json& word : from.at("bad_words_ids")) {
        if (!word.is_array()) from.refuse("bad_words_ids", "a list of lists of token ids");
        // transformers never takes the end of a text for a bad word.
        List<Token> tokens = read_tokens(from, "bad_words_ids", word);
        if (tokens.size() != 1 || !tokens_.is_end(tokens[0])) banned.push_back(std::move(tokens));
      }
    });
    take_with("suppress_tokens", [&](const JsonObject& from) {
      for (const Token token : read_tokens(from, "suppress_tokens", from.at("suppress_tokens")))
        banned.push_back({token});
    });
    take_with("begin_suppress_tokens", [&](const JsonObject& from) {
      options().banned_first_tokens =
          read_tokens(from, "begin_suppress_tokens", from.at("begin_suppress_tokens"));
    });
  }

  SpecialTokens tokens_;
  bool is_decoder_only_;
  JsonObject own_;
  JsonObject overrides_;
  nlohmann::json unused_overrides_;
  GenerationChoice choice_;
};

}  // namespace detail

/// From settings that no folder holds. They have transformers' names, and one without effect is refused.
inline GenerateOptions generate_options_from(const nlohmann::json& settings) {
  return detail::GenerationChooser({nlohmann::json::object(), ""}, {settings, "generate"}).choice().options;
}

/// The settings of generation_config.json, or else of config.json, under `overrides` of the same form.
inline GenerationChoice choose_generation(const std::filesystem::path& folder,
                                          const nlohmann::json& overrides = nlohmann::json::object()) {
  detail::require_model_folder(folder);
  nlohmann::json settings = read_generation_settings(folder);
  const nlohmann::json in_config = settings.value(detail::model_config_file, nlohmann::json::object());
  settings.erase(detail::model_config_file);
  const char* file = detail::is_present(folder / detail::generation_file) ? detail::generation_file
                                                                          : detail::model_config_file;

  const JsonObject config = JsonObject::read_if_present(folder / detail::model_config_file);
  const auto family = detail::family_for_settings(config);
  GenerationChoice choice =
      detail::GenerationChooser({detail::chosen_settings(settings), (folder / file).string()},
                                {overrides, "generate"}, detail::read_folder_ids(folder, config, *family),
                                family->is_decoder_only())
          .choice();
  choice.file = file;
  const nlohmann::json chosen_in_config = detail::chosen_settings(in_config);
  for (const auto& entry : chosen_in_config.items()) {
    if (detail::generation_defaults().contains(entry.key()) &&
        settings.value(entry.key(), nlohmann::json()) != in_config[entry.key()])
      choice.superseded[entry.key()] = entry.value();
  }
  return choice;
}

/// The options that a model asks for. choose_generation() also says which of its settings they leave out.
inline GenerateOptions read_generate_options(const std::filesystem::path& folder) {
  return choose_generation(folder).options;
}

}  // namespace switchyard
