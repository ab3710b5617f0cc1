// tokenizer_config.json, with what other files add to it: special tokens, added tokens and chat templates.
#pragma once

#include <array>
#include <charconv>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include <switchyard/io/files/utf8.hpp>
#include <switchyard/io/tokenizers/file_names.hpp>
#include <switchyard/io/tokenizers/steps/step_list.hpp>
#include <switchyard/io/tokenizers/token_table.hpp>

namespace switchyard::detail {

/// An added token to which a file gives an id.
struct ListedToken {
  AddedToken token;
  std::string source;
};
using ListedTokens = std::map<Token, ListedToken>;

/// A string, which is a special token, or an object with flags.
inline AddedToken read_added_token(const nlohmann::json& value, const std::string& source) {
  const JsonObject token(value.is_string() ? nlohmann::json{{"content", value}, {"special", true}} : value,
                         source);
  if (token.get<std::string>("content").empty()) token.refuse("content", "a token's text");
  const bool special = token.get<bool>("special", false);
  return {token.get<std::string>("content"),       special,
          token.get<bool>("normalized", !special), token.get<bool>("single_word", false),
          token.get<bool>("lstrip", false),        token.get<bool>("rstrip", false)};
}

inline nlohmann::json json_of(const AddedToken& token) {
  return {{"content", token.content},         {"special", token.special}, {"normalized", token.normalized},
          {"single_word", token.single_word}, {"lstrip", token.lstrip},   {"rstrip", token.rstrip}};
}

/// The added_tokens of a tokenizer.json.
inline ListedTokens tokens_listed_in(const JsonObject& description) {
  ListedTokens listed;
  if (!description.has("added_tokens")) return listed;
  const std::string& source = description.source();
  for (const nlohmann::json& token : array_at(description, "added_tokens"))
    listed[JsonObject(token, source).get<Index>("id")] = {read_added_token(token, source), source};
  return listed;
}

class TokenizerSettings {
 public:
  static constexpr const char* listed_key = "added_tokens_decoder";
  static constexpr const char* extra_key = "additional_special_tokens";
  static constexpr const char* newer_extra_key = "extra_special_tokens";
  /// In the order in which transformers adds them.
  static constexpr std::array role_keys{"bos_token", "eos_token", "unk_token", "sep_token",
                                        "pad_token", "cls_token", "mask_token"};

  /// Those of a tokenizer that has no such files.
  explicit TokenizerSettings(std::string source) : config_(nlohmann::json::object(), std::move(source)) {}

  static TokenizerSettings read(const std::filesystem::path& folder) {
    const JsonObject config = JsonObject::read_if_present(folder / tokenizer_file::config);
    for (const char* key : {"split_special_tokens", "fix_mistral_regex"}) {
      if (config.get<bool>(key, false)) config.refuse(key, "false");
    }
    if (config.has("auto_map")) config.refuse("auto_map", "absent, since it names a tokenizer in Python");
    if (config.has("fast_tokenizer_files"))
      config.refuse("fast_tokenizer_files", "absent, since only tokenizer.json is read");

    nlohmann::json values = config.values();
    gather_extra_tokens(values);
    // transformers reads the older files only where the config does not list the added tokens.
    if (!config.has(listed_key))
      add_special_tokens(JsonObject::read_if_present(folder / tokenizer_file::special_tokens), values);
    add_chat_templates(folder, values);
    TokenizerSettings settings(config.source());
    settings.config_ = {std::move(values), config.source()};
    if (config.has(listed_key)) {
      settings.read_listed(config.object(listed_key));
    } else {
      settings.read_older_list(JsonObject::read_if_present(folder / tokenizer_file::added_tokens));
    }
    return settings;
  }

  [[nodiscard]] const JsonObject& config() const { return config_; }

  /// Each of `defaults` fills in a key that the files lack. A null in them stays.
  void fill_in(const nlohmann::json& defaults) {
    nlohmann::json values = defaults;
    values.update(config_.values());
    config_ = {std::move(values), config_.source()};
  }

  /// With those of tokenizer.json, unless the config has a list of its own.
  [[nodiscard]] ListedTokens listed(ListedTokens in_description = {}) const {
    if (config_.has(listed_key)) return listed_;
    in_description.insert(listed_.begin(), listed_.end());
    return in_description;
  }

  /// The token under a key such as eos_token.
  [[nodiscard]] std::optional<AddedToken> named(const std::string& key) const {
    return config_.has(key) ? std::optional(special_token(config_.at(key), key)) : std::nullopt;
  }

  /// Those under a model's own keys, such as image_token.
  [[nodiscard]] List<AddedToken> model_specific() const {
    List<AddedToken> tokens;
    for (const auto& item : config_.values().items()) {
      const bool is_token =
          item.key().ends_with("_token") && (item.value().is_string() || item.value().is_object());
      if (is_token && !std::ranges::contains(role_keys, item.key()))
        tokens.push_back(special_token(item.value(), item.key()));
    }
    if (!config_.has(newer_extra_key)) return tokens;
    for (const nlohmann::json& value : config_.at(newer_extra_key))
      tokens.push_back(special_token(value, newer_extra_key));
    return tokens;
  }

  /// The further special tokens.
  [[nodiscard]] List<AddedToken> extra() const {
    List<AddedToken> tokens;
    if (!config_.has(extra_key)) return tokens;
    for (const nlohmann::json& value : array_at(config_, extra_key))
      tokens.push_back(special_token(value, extra_key));
    return tokens;
  }

  /// extra_ids
  [[nodiscard]] Index sentinels(Index fallback) const {
    constexpr Index most = 1'000'000;
    const auto count = config_.get<Index>("extra_ids", fallback);
    if (count < 0 || count > most) config_.refuse("extra_ids", concat("from 0 to ", most));
    return count;
  }

 private:
  [[nodiscard]] AddedToken special_token(nlohmann::json value, const std::string& key) const {
    if (value.is_object()) value["special"] = true;
    return read_added_token(value, config_.source() + ": " + key);
  }

  /// transformers 5 has renamed the list. Under the newer key, only an object of named tokens remains.
  static void gather_extra_tokens(nlohmann::json& values) {
    const auto newer = values.find(newer_extra_key);
    if (newer == values.end() || !newer->is_array()) return;
    nlohmann::json tokens = std::move(*newer);
    values.erase(newer);
    if (!tokens.empty() || !values.contains(extra_key)) values[extra_key] = std::move(tokens);
  }

  /// The file's further tokens join the config's under the newer key, and give way to them under the older.
  static void add_special_tokens(const JsonObject& file, nlohmann::json& values) {
    nlohmann::json tokens = file.values();
    gather_extra_tokens(tokens);
    const auto own = values.find(extra_key);
    if (own != values.end() && own->is_array() && file.has(newer_extra_key) &&
        file.at(newer_extra_key).is_array()) {
      for (const nlohmann::json& token : file.at(newer_extra_key)) {
        if (std::count(own->begin(), own->end(), token) == 0) own->push_back(token);
      }
    }
    if (own != values.end()) tokens.erase(extra_key);
    values.update(tokens);
  }

  /// All go into the config, which every version of transformers reads.
  static void add_chat_templates(const std::filesystem::path& folder, nlohmann::json& values) {
    std::map<std::string, std::filesystem::path> files;
    if (is_folder(folder / tokenizer_file::further_chat_templates)) {
      for (const auto& entry :
           std::filesystem::directory_iterator(folder / tokenizer_file::further_chat_templates)) {
        if (entry.path().extension() == ".jinja") files[valid_utf8(entry.path().stem().string())] = entry;
      }
    }
    if (is_present(folder / tokenizer_file::chat_template))
      files["default"] = folder / tokenizer_file::chat_template;
    if (files.empty()) return;
    nlohmann::json templates;
    for (const auto& [name, path] : files) {
      const std::string text(small_enough_to_parse(MappedFile(path)).text());
      require(utf8_prefix_size(text) == text.size(), path.string(), "not valid UTF-8");
      templates.push_back({{"name", name}, {"template", text}});
    }
    values["chat_template"] =
        files.size() == 1 && files.contains("default") ? templates[0]["template"] : templates;
  }

  void read_listed(const JsonObject& list) {
    for (const auto& item : list.values().items()) {
      Token id = -1;
      std::from_chars(item.key().data(), item.key().data() + item.key().size(), id);
      require(std::to_string(id) == item.key(), list.source(), "expected an id, got ", item.key());
      listed_[id] = {read_added_token(item.value(), list.source()), list.source()};
    }
  }

  /// added_tokens.json has no flags.
  void read_older_list(const JsonObject& list) {
    std::set<std::string> special;
    for (const AddedToken& token : extra()) special.insert(token.content);
    for (const char* key : role_keys) {
      if (const std::optional<AddedToken> token = named(key)) special.insert(token->content);
    }
    for (const auto& item : list.values().items()) {
      const nlohmann::json token{{"content", item.key()}, {"special", special.contains(item.key())}};
      listed_[list.get<Index>(item.key())] = {read_added_token(token, list.source()), list.source()};
    }
  }

  JsonObject config_;
  ListedTokens listed_;
};

}  // namespace switchyard::detail
