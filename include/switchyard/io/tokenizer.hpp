// Text to ids and back: T5's SentencePiece pieces or ByT5's bytes, with sentinels above them.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <sentencepiece_processor.h>

#include <switchyard/core/basics/function_ref.hpp>
#include <switchyard/io/files/utf8.hpp>
#include <switchyard/io/formats/json.hpp>
#include <switchyard/io/tokenizers/tokenizer_json.hpp>
#include <switchyard/io/tokenizers/train_pieces.hpp>
#include <switchyard/io/tokenizers/transformers_mismatch.hpp>
#include <switchyard/models/batch.hpp>

namespace switchyard {

inline constexpr Token unknown_token = 2;

/// Immutable: copies share one model, and any number of threads may use it.
class Tokenizer {
 public:
  /// Byte b is id b + 3, and 125 sentinels make 384 ids.
  static Tokenizer bytes() { return {nullptr, 125}; }

  /// A SentencePiece model, with T5's 100 sentinels.
  static Tokenizer from_file(const std::filesystem::path& path) {
    return from_model(detail::map_download(path).text(), path.string());
  }

  /// Whether a folder has any of the files that from_folder() starts from.
  static bool is_in(const std::filesystem::path& folder) {
    return std::ranges::any_of(std::array{model_file, json_file, config_file},
                               [&](const char* name) { return detail::is_present(folder / name); });
  }

  /// The byte tokenizer where save() has written that, else the folder's tokenizer.json or its spiece.model.
  static Tokenizer from_folder(const std::filesystem::path& folder) {
    const JsonObject config = JsonObject::read_if_present(folder / config_file);
    const auto kind = config.get<std::string>("tokenizer_class", "T5Tokenizer");
    const bool is_bytes = kind == "ByT5Tokenizer";
    if (!is_bytes && kind != "T5Tokenizer" && kind != "T5TokenizerFast") {
      config.refuse("tokenizer_class", "T5Tokenizer, T5TokenizerFast or ByT5Tokenizer");
    }
    if (config.get<bool>("split_special_tokens", false)) config.refuse("split_special_tokens", "false");
    Tokenizer tokenizer = is_bytes ? bytes() : from_pieces_in(folder, config);
    tokenizer.tidies_spaces_ = config.get<bool>("clean_up_tokenization_spaces", false);
    tokenizer.has_chat_template_ =
        config.has("chat_template") || detail::is_present(folder / "chat_template.jinja");
    if (config.has(length_key) && detail::is_index(config.at(length_key)))
      tokenizer.model_max_length_ = config.get<Index>(length_key);

    // Without that list, ByT5 in transformers counts its sentinels upwards.
    if (is_bytes || config.has(added_key)) {
      const JsonObject added = config.object(added_key);
      for (const auto& item : added.values().items())
        tokenizer.require_id(added.object(item.key()).get<std::string>("content"), item.key(),
                             added.source());
    } else {
      const JsonObject added = JsonObject::read_if_present(folder / added_file);
      for (const auto& item : added.values().items())
        tokenizer.require_id(item.key(), item.value().dump(), added.source());
    }
    return tokenizer;
  }

  /// A unigram model of `pieces` pieces, or fewer if the text has too few, and 100 sentinels.
  /// The same texts give the same model.
  static Tokenizer train(std::span<const std::string_view> texts, Index pieces) {
    return from_model(detail::train_pieces(texts, pieces), "Tokenizer::train");
  }

  [[nodiscard]] bool is_bytes() const { return pieces_ == nullptr; }
  /// The number of ids, sentinels included.
  [[nodiscard]] Index size() const { return first_sentinel() + sentinels_; }
  [[nodiscard]] Index sentinels() const { return sentinels_; }
  /// The id of <extra_id_i>.
  [[nodiscard]] Token sentinel(Index i) const {
    require(i >= 0 && i < sentinels_, "Tokenizer", "there is no sentinel ", i, " among ", sentinels_);
    return size() - 1 - i;
  }

  [[nodiscard]] std::optional<Token> end_id() const { return end_token; }
  [[nodiscard]] std::optional<Token> pad_id() const { return pad_token; }
  [[nodiscard]] std::optional<Token> unknown_id() const { return unknown_token; }
  /// What encode() puts before the text's ids, and after them.
  [[nodiscard]] const List<Token>& opening() const { return opening_; }
  [[nodiscard]] const List<Token>& closing() const { return closing_; }
  [[nodiscard]] bool has_chat_template() const { return has_chat_template_; }

  /// transformers' tokenizer(text).input_ids.
  [[nodiscard]] List<Token> encode(std::string_view text) const {
    List<Token> ids = encode_bare(text);
    // ByT5 alone adds no second EOS.
    if (!is_bytes() || ids.empty() || ids.back() != end_token) ids.push_back(end_token);
    return ids;
  }

  /// As encode(), without opening() and closing().
  [[nodiscard]] List<Token> encode_bare(std::string_view text) const {
    List<Token> ids;
    for_each_part(
        text, [&](std::string_view plain) { append_plain(plain, ids); },
        [&](Token id) { ids.push_back(id); });
    return ids;
  }

  /// The text that `ids` add to a prompt.
  [[nodiscard]] std::string decode_after(std::span<const Token> prompt, std::span<const Token> ids,
                                         bool keep_sentinels = true) const {
    List<Token> all(std::vector<Token>(prompt.begin(), prompt.end()));
    all.insert(all.end(), ids.begin(), ids.end());
    const std::string whole = decode(all, keep_sentinels);
    const std::string before = decode(prompt, keep_sentinels);
    return {std::ranges::mismatch(whole, before).in1, whole.end()};
  }

  /// For raw text: no special token is recognised, and no EOS is added.
  void append_plain(std::string_view text, List<Token>& ids, bool /*continues*/ = false) const {
    if (is_bytes()) {
      for (const char byte : text) ids.push_back(first_byte + static_cast<unsigned char>(byte));
      return;
    }
    std::vector<int> found;
    const auto status = pieces_->Encode({text.data(), text.size()}, &found);
    if (!status.ok()) fail("Tokenizer", status.ToString());
    ids.insert(ids.end(), found.begin(), found.end());
  }

  /// The stretches of `text` that become one <unk> each, after normalisation.
  [[nodiscard]] List<std::string> unknown_runs(std::string_view text) const {
    List<std::string> runs;
    if (is_bytes()) return runs;
    for_each_part(
        text,
        [&](std::string_view plain) {
          for (std::string& piece : pieces_->EncodeAsPieces({plain.data(), plain.size()})) {
            if (pieces_->PieceToId(piece) == unknown_token) runs.push_back(std::move(piece));
          }
        },
        [](Token /*special*/) {});
    return runs;
  }

  /// Always valid UTF-8. Leaves out padding, EOS and ids that the tokenizer lacks; <unk> goes with the
  /// sentinels.
  [[nodiscard]] std::string decode(std::span<const Token> ids, bool keep_sentinels = true) const {
    std::string text;
    for (const Token id : ids) {
      if (id <= end_token || id >= size()) continue;
      if (id == unknown_token || id >= first_sentinel()) {
        if (keep_sentinels) text += special_name(id);
      } else if (is_bytes()) {
        text += static_cast<char>(id - first_byte);
      } else {
        append_piece(static_cast<int>(id), text);
      }
    }
    // The space that SentencePiece puts before the first word.
    if (!is_bytes() && text.starts_with(' ')) text.erase(0, 1);
    return valid_utf8(tidies_spaces_ ? tidied(std::move(text)) : text);
  }

  /// Says why transformers would split text differently, if it would.
  [[nodiscard]] std::optional<std::string> transformers_mismatch() const {
    const auto cause = is_bytes() ? std::nullopt : detail::transformers_mismatch(*pieces_);
    if (!cause) return std::nullopt;
    return "transformers would give other ids for this SentencePiece model, which has " + *cause;
  }

  /// Replaces the folder's tokenizer by files from which transformers' AutoTokenizer gives the same ids, or
  /// which it refuses where there is a transformers_mismatch().
  void save(const std::filesystem::path& folder) const {
    nlohmann::json config = {{"tokenizer_class", is_bytes() ? "ByT5Tokenizer" : "T5Tokenizer"},
                             {"pad_token", special_name(pad_token)},
                             {"eos_token", special_name(end_token)},
                             {"unk_token", special_name(unknown_token)},
                             {"extra_ids", sentinels_},
                             {"additional_special_tokens", nlohmann::json::array()},
                             {"clean_up_tokenization_spaces", tidies_spaces_}};
    if (model_max_length_) config[length_key] = *model_max_length_;
    if (const std::optional<std::string> mismatch = transformers_mismatch()) {
      // For a tokenizer_class that it does not know, transformers falls back on another in silence. But every
      // class checks these two, and prints the value that it refuses.
      config["padding_side"] = config["truncation_side"] =
          "none, on purpose: " + *mismatch + ". Read spiece.model with the sentencepiece package";
    }
    const auto list = [&](Token id) {
      config[added_key][std::to_string(id)] = {
          {"content", special_name(id)}, {"special", true}, {"normalized", false},
          {"single_word", false},        {"lstrip", false}, {"rstrip", false}};
    };
    for (const Token id : {pad_token, end_token, unknown_token}) list(id);
    for (Index i = 0; i < sentinels_; ++i) {
      list(sentinel(i));
      config["additional_special_tokens"].push_back(special_name(sentinel(i)));
    }

    make_folder(folder);
    if (!is_bytes()) write_file(folder / model_file, pieces_->serialized_model_proto());
    write_json(folder / config_file, config);
    // transformers would prefer what an earlier tokenizer has left.
    for (const char* name : {json_file, added_file, "special_tokens_map.json"}) {
      detail::require_done(::unlink((folder / name).c_str()) == 0 || errno == ENOENT, folder / name,
                           "remove");
    }
  }

 private:
  using Pieces = sentencepiece::SentencePieceProcessor;

  static constexpr Token first_byte = 3;
  static constexpr Index t5_sentinels = 100;
  static constexpr Index most_sentinels = 1'000'000;
  static constexpr const char* model_file = "spiece.model";
  static constexpr const char* json_file = "tokenizer.json";
  static constexpr const char* config_file = "tokenizer_config.json";
  static constexpr const char* added_file = "added_tokens.json";
  static constexpr const char* length_key = "model_max_length";
  static constexpr const char* added_key = "added_tokens_decoder";

  Tokenizer(std::shared_ptr<const Pieces> pieces, Index sentinels)
      : pieces_(std::move(pieces)), sentinels_(sentinels) {}

  static Tokenizer from_model(std::string_view model, const std::string& source) {
    const auto pieces = std::make_shared<Pieces>();
    const auto status = pieces->LoadFromSerializedProto({model.data(), model.size()});
    if (!status.ok()) fail(source, "not a SentencePiece model, or cut short: ", status.ToString());
    require(
        pieces->pad_id() == pad_token && pieces->eos_id() == end_token && pieces->unk_id() == unknown_token,
        source, "expected T5's pad_id 0, eos_id 1 and unk_id 2, got ", pieces->pad_id(), ", ",
        pieces->eos_id(), " and ", pieces->unk_id());
    return {pieces, t5_sentinels};
  }

  static Tokenizer from_pieces_in(const std::filesystem::path& folder, const JsonObject& config) {
    const auto sentinels = config.get<Index>("extra_ids", t5_sentinels);
    if (sentinels < 0 || sentinels > most_sentinels)
      config.refuse("extra_ids", concat("from 0 to ", most_sentinels));
    const bool has_model = detail::is_present(folder / model_file);
    const bool has_json = detail::is_present(folder / json_file);
    require(has_model || has_json, folder.string(),
            "no tokenizer: expected spiece.model, tokenizer.json, or the tokenizer_config.json of a byte "
            "tokenizer");
    Tokenizer tokenizer(has_model ? from_file(folder / model_file).pieces_ : nullptr, sentinels);
    if (has_json) {
      // transformers prefers this file, and saving it leaves an older spiece.model where it is.
      const JsonObject json = JsonObject::read(folder / json_file);
      if (!has_model || !detail::has_same_pieces(json, *tokenizer.pieces_)) {
        tokenizer.pieces_ = from_model(detail::pieces_from_json(json), json.source()).pieces_;
      }
      for (const nlohmann::json& values : json.at("added_tokens")) {
        const JsonObject token(values, json.source());
        tokenizer.require_id(token.get<std::string>("content"), token.at("id").dump(), json.source());
      }
    }
    require(
        sentinels > 0 || tokenizer.pieces_->PieceToId("<extra_id_0>") == unknown_token, folder.string(),
        "sentinels among the pieces of spiece.model are not supported: they must follow them, as extra_ids");
    return tokenizer;
  }

  /// transformers' clean_up_tokenization_spaces: no space before punctuation or inside an English
  /// contraction.
  static std::string tidied(std::string text) {
    for (const std::string_view loose :
         {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
      const std::string_view tight = loose.substr(1, loose.size() - (loose.back() == ' ' ? 2 : 1));
      for (std::size_t at = text.find(loose); at != std::string::npos;
           at = text.find(loose, at + tight.size())) {
        text.replace(at, loose.size(), tight);
      }
    }
    return text;
  }

  [[nodiscard]] Token first_sentinel() const {
    return is_bytes() ? first_byte + 256 : pieces_->GetPieceSize();
  }

  [[nodiscard]] std::string special_name(Token id) const {
    if (id > unknown_token)
      return std::string(detail::sentinel_start) + std::to_string(size() - 1 - id) + ">";
    return id == pad_token ? "<pad>" : id == end_token ? "</s>" : "<unk>";
  }

  [[nodiscard]] std::optional<Token> special_id(std::string_view name) const {
    for (const Token id : {pad_token, end_token, unknown_token}) {
      if (name == special_name(id)) return id;
    }
    if (!name.starts_with(detail::sentinel_start)) return std::nullopt;
    Index i = -1;
    std::from_chars(name.data() + detail::sentinel_start.size(), name.data() + name.size(), i);
    if (i < 0 || i >= sentinels_ || name != special_name(sentinel(i))) return std::nullopt;
    return sentinel(i);
  }

  /// Splits `text` at its special tokens.
  void for_each_part(std::string_view text, FunctionRef<void(std::string_view)> on_plain,
                     FunctionRef<void(Token)> on_special) const {
    constexpr std::size_t longest_name = 24;
    std::size_t done = 0;
    for (std::size_t at = text.find('<'); at != std::string_view::npos; at = text.find('<', at + 1)) {
      const std::string_view ahead = text.substr(at, longest_name);
      const std::string_view name = ahead.substr(0, ahead.find('>') + 1);
      if (const std::optional<Token> id = special_id(name)) {
        on_plain(text.substr(done, at - done));
        on_special(*id);
        done = at + name.size();
      }
    }
    on_plain(text.substr(done));
  }

  /// A token that was added in transformers would be split here, and the model would read other ids.
  void require_id(const std::string& name, const std::string& listed_id, const std::string& source) const {
    const std::optional<Token> id = special_id(name);
    require(id && std::to_string(*id) == listed_id, source, "the token ", name, " with id ", listed_id,
            " is not supported: only T5's special tokens are, with sentinels counting down from ",
            size() - 1);
  }

  void append_piece(int id, std::string& text) const {
    std::string_view piece = pieces_->IdToPiece(id);
    if (pieces_->IsByte(id)) {  // "<0x41>"
      text += static_cast<char>(std::stoi(std::string(piece.substr(1)), nullptr, 16));
      return;
    }
    while (!piece.empty()) {
      const bool is_space = piece.starts_with(detail::piece_space);
      text += is_space ? ' ' : piece.front();
      piece.remove_prefix(is_space ? detail::piece_space.size() : 1);
    }
  }

  std::shared_ptr<const Pieces> pieces_;
  Index sentinels_;
  List<Token> opening_;
  List<Token> closing_{end_token};
  bool has_chat_template_ = false;
  bool tidies_spaces_ = false;
  std::optional<Index> model_max_length_;  // only handed on, since transformers truncates to it
};

}  // namespace switchyard
