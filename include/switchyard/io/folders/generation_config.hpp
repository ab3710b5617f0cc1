// Finds a folder's generation settings, and hands them on to the model's copies.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <string_view>

#include <switchyard/io/families/families.hpp>
#include <switchyard/io/folders/special_ids.hpp>
#include <switchyard/io/formats/json.hpp>

namespace switchyard {
namespace detail {

inline constexpr const char* generation_file = "generation_config.json";
inline constexpr const char* model_config_file = "config.json";

/// The settings of transformers that can change a text, with the values that it takes for missing ones.
inline const nlohmann::json& generation_defaults() {
  static const nlohmann::json defaults = nlohmann::json::parse(R"({
    "max_length": 20, "max_new_tokens": null, "min_length": 0, "min_new_tokens": null, "max_time": null,
    "stop_strings": null, "num_return_sequences": 1,
    "num_beams": 1, "length_penalty": 1, "early_stopping": false, "num_beam_groups": 1, "diversity_penalty": 0,
    "constraints": null, "force_words_ids": null, "renormalize_logits": false,
    "do_sample": false, "temperature": 1, "top_k": 50, "top_p": 1, "min_p": null, "top_h": null, "typical_p": 1,
    "epsilon_cutoff": 0, "eta_cutoff": 0, "penalty_alpha": 0, "dola_layers": null,
    "repetition_penalty": 1, "no_repeat_ngram_size": 0, "encoder_repetition_penalty": 1,
    "encoder_no_repeat_ngram_size": 0, "exponential_decay_length_penalty": null,
    "forced_bos_token_id": null, "forced_eos_token_id": null, "forced_decoder_ids": null, "bad_words_ids": null,
    "suppress_tokens": null, "begin_suppress_tokens": null, "sequence_bias": null, "guidance_scale": 1,
    "token_healing": false, "watermarking_config": null, "remove_invalid_values": false})");
  return defaults;
}

/// Whether a key of config.json describes the weights or their files, and so may be untrue of a copy.
inline bool describes_weights(const std::string& key) {
  constexpr std::array starts{"_", "d_", "num_", "is_", "tie_", "transformers_"};
  constexpr std::array names{
      "model_type",          "architectures",   "auto_map",    "switchyard", "dtype",       "torch_dtype",
      "quantization_config", "tokenizer_class", "hidden_size", "head_dim",   "pruned_heads"};
  return std::ranges::contains(names, key) ||
         std::ranges::any_of(starts, [&](const char* start) { return key.starts_with(start); });
}

/// The settings of a folder whose config.json names no family that we know are read as T5's.
inline std::unique_ptr<const Family> family_for_settings(const JsonObject& config) {
  auto family = find_family(config.get<std::string>("model_type", ""));
  return family ? std::move(family) : std::make_unique<T5Family>();
}

/// Those of generation_config.json come before those of config.json.
inline SpecialTokens read_folder_ids(const std::filesystem::path& folder, const JsonObject& config,
                                     const Family& family) {
  return read_special_ids(JsonObject::read_if_present(folder / generation_file), family.read_tokens(config),
                          family.is_decoder_only());
}

}  // namespace detail

/// What save_model() needs to keep a model's settings in a copy. They are those of generation_config.json,
/// such as num_beams, or without that file those of config.json. The key "config.json" holds what stays in
/// that file and says nothing of the weights, such as task_specific_params.
inline nlohmann::json read_generation_settings(const std::filesystem::path& folder) {
  const bool has_own_file = detail::is_present(folder / detail::generation_file);
  const JsonObject own_file = JsonObject::read_if_present(folder / detail::generation_file);
  nlohmann::json settings = own_file.values();
  const JsonObject config = JsonObject::read_if_present(folder / detail::model_config_file);
  const auto family = detail::family_for_settings(config);
  const nlohmann::json ids = detail::special_ids_json({}, family->is_decoder_only());
  for (const auto& id : ids.items()) settings.erase(id.key());
  for (const char* key : {"_from_model_config", "transformers_version", "use_cache", "output_attentions",
                          "output_hidden_states", detail::model_config_file}) {
    settings.erase(key);
  }

  for (const auto& entry : config.values().items()) {
    const std::string& key = entry.key();
    if (entry.value().is_null() || ids.contains(key)) continue;
    const bool is_setting = detail::generation_defaults().contains(key);
    if (is_setting && !has_own_file) {
      settings[key] = entry.value();
    } else if (is_setting || !(detail::describes_weights(key) || family->reads_key(key))) {
      settings[detail::model_config_file][key] = entry.value();
    }
  }
  return settings;
}

/// `settings` is an object as read_generation_settings() gives, or null.
inline void write_generation_settings(const std::filesystem::path& folder, nlohmann::json settings,
                                      const ModelOptions& model = {}) {
  settings.update(detail::special_ids_json(model.tokens, model.decoder_only));
  settings.erase(detail::model_config_file);
  write_json(folder / detail::generation_file, settings);
}

namespace detail {

/// Adds the part of `settings` that belongs in config.json. The keys that `config` has already win.
inline void add_kept_keys(const nlohmann::json& settings, nlohmann::json& config) {
  if (!settings.contains(model_config_file)) return;
  const nlohmann::json& kept = settings[model_config_file];
  config.insert(kept.begin(), kept.end());
}

}  // namespace detail
}  // namespace switchyard
