// Text to ids and back, with SentencePiece's pieces, byte-pair encoding or bytes.
#pragma once

#include <algorithm>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <switchyard/io/tokenizers/pieces/train_pieces.hpp>
#include <switchyard/io/tokenizers/read_tokenizer.hpp>
#include <switchyard/io/tokenizers/reading/decoder_tokenizers.hpp>

namespace switchyard {

/// Immutable: copies share one model, and any number of threads may use it.
class Tokenizer {
 public:
  /// Byte b is id b + 3, and 125 sentinels make 384 ids.
  static Tokenizer bytes() {
    return Tokenizer(detail::byte_tokenizer(detail::own_byte_tokens(), detail::TokenizerSettings("bytes")));
  }

  /// A tokenizer.json, with any tokenizer_config.json beside it. A file that does not end in .json is a
  /// SentencePiece model, and gets T5's 100 sentinels.
  static Tokenizer from_file(const std::filesystem::path& path) {
    return Tokenizer(detail::read_tokenizer_file(path));
  }

  /// Whether a folder has any of the files that from_folder() starts from.
  static bool is_in(const std::filesystem::path& folder) {
    namespace file = detail::tokenizer_file;
    return std::ranges::any_of(
        std::array{file::config, file::description, file::pieces, file::llama_pieces, file::merges},
        [&](const char* name) { return detail::is_present(folder / name); });
  }

  /// The tokenizer that transformers' AutoTokenizer finds there.
  static Tokenizer from_folder(const std::filesystem::path& folder) {
    return Tokenizer(detail::read_tokenizer_folder(folder));
  }

  /// A unigram model of `pieces` pieces, or fewer if the text has too few, and 100 sentinels.
  /// The same texts give the same model.
  static Tokenizer train(std::span<const std::string_view> texts, Index pieces) {
    return Tokenizer(detail::plain_t5(detail::train_pieces(texts, pieces), "Tokenizer::train"));
  }

  /// For a new decoder-only model: a byte-level BPE of up to `pieces` ids, which gives any text back as it
  /// is. Byte b is id b, and the last id ends a text. The same texts give the same model.
  static Tokenizer train_for_decoder(std::span<const std::string_view> texts, Index pieces) {
    return Tokenizer(detail::trained_for_decoder(texts, pieces));
  }

  /// For a new decoder-only model. Bytes and a plain T5 tokenizer become a tokenizer.json without sentinels,
  /// and bytes get other ids. Any other stays as it is.
  [[nodiscard]] Tokenizer for_decoder() const {
    if (is_bytes()) return Tokenizer(detail::bytes_for_decoder());
    const auto& files = parts_->saved.other_files;
    const auto pieces = files.find(detail::tokenizer_file::pieces);
    return pieces == files.end() ? *this : Tokenizer(detail::pieces_for_decoder(pieces->second));
  }

  [[nodiscard]] bool is_bytes() const { return parts_->is_bytes; }
  /// One more than the largest id.
  [[nodiscard]] Index size() const { return parts_->size; }
  [[nodiscard]] Index sentinels() const { return parts_->special.sentinels.size(); }
  /// The id that marks span i in span corruption. It is that of <extra_id_i>, except in ByT5 as published.
  [[nodiscard]] Token sentinel(Index i) const {
    require(i >= 0 && i < sentinels(), "Tokenizer", "there is no sentinel ", i, " among ", sentinels());
    return parts_->special.sentinels[i];
  }
  [[nodiscard]] std::optional<Token> end_id() const { return parts_->special.end; }
  [[nodiscard]] std::optional<Token> pad_id() const { return parts_->special.pad; }
  [[nodiscard]] std::optional<Token> unknown_id() const { return parts_->special.unknown; }
  /// What encode() puts before the text's ids.
  [[nodiscard]] const List<Token>& opening() const { return parts_->special.opening; }
  /// What encode() puts after them.
  [[nodiscard]] const List<Token>& closing() const { return parts_->special.closing; }
  /// A template is handed on by save(), and never applied.
  [[nodiscard]] bool has_chat_template() const {
    const nlohmann::json& config = parts_->saved.config;
    return config.contains("chat_template") && !config["chat_template"].is_null();
  }

  /// transformers' tokenizer(text).input_ids: opening(), encode_bare(text) and closing().
  [[nodiscard]] List<Token> encode(std::string_view text) const {
    List<Token> ids = encode_bare(text);
    // ByT5 alone adds no second EOS.
    if (is_bytes() && !ids.empty() && ids.back() == end_id()) return ids;
    ids.insert(ids.begin(), opening().begin(), opening().end());
    ids.append_range(closing());
    return ids;
  }

  /// Special and added tokens in the text are single ids.
  [[nodiscard]] List<Token> encode_bare(std::string_view text) const {
    List<Token> ids;
    append_bare(text, ids);
    return ids;
  }

  /// A text that `continues` another gets no space in front, except from a plain T5 tokenizer, where every
  /// text starts a word.
  void append_bare(std::string_view text, List<Token>& ids, bool continues = false) const {
    parts_->encoder.append_ids({text, continues ? Place::continuation : Place::text_start},
                               detail::SpecialText::recognised, ids);
  }

  /// For raw text, in which no special token is recognised.
  void append_plain(std::string_view text, List<Token>& ids, bool continues = false) const {
    parts_->encoder.append_ids({text, continues ? Place::continuation : Place::text_start},
                               detail::SpecialText::plain, ids);
  }

  /// The stretches of `text` that become one <unk> each, after normalisation.
  [[nodiscard]] List<std::string> unknown_runs(std::string_view text) const {
    return parts_->encoder.unknown_runs(text);
  }

  /// Always valid UTF-8. Leaves out padding, BOS, EOS and ids that the tokenizer lacks. Other special tokens
  /// go with the sentinels.
  [[nodiscard]] std::string decode(std::span<const Token> ids, bool keep_sentinels = true) const {
    return decode_after({}, ids, keep_sentinels);
  }

  /// The text that `ids` add to a prompt: it keeps a space at its start, and finishes the prompt's last
  /// character.
  [[nodiscard]] std::string decode_after(std::span<const Token> prompt, std::span<const Token> ids,
                                         bool keep_sentinels = true) const {
    return parts_->decoder.decode(prompt, ids, keep_sentinels);
  }

  /// Says why transformers would split text differently, if it would.
  [[nodiscard]] std::optional<std::string> transformers_mismatch() const {
    return parts_->saved.transformers_mismatch;
  }

  /// Replaces the folder's tokenizer by files from which transformers' AutoTokenizer gives the same ids, or
  /// which it refuses where there is a transformers_mismatch().
  void save(const std::filesystem::path& folder) const {
    const detail::SavedTokenizer& saved = parts_->saved;
    make_folder(folder);
    for (const auto& [name, contents] : saved.other_files) write_file(folder / name, contents);
    write_json(folder / detail::tokenizer_file::config, saved.config);
    for (const char* name : detail::tokenizer_file::overruling) {
      if (saved.other_files.contains(name)) continue;
      detail::require_done(::unlink((folder / name).c_str()) == 0 || errno == ENOENT, folder / name,
                           "remove");
    }
  }

 private:
  using Place = detail::Stretch::Place;

  explicit Tokenizer(detail::TokenizerParts parts)
      : parts_(std::make_shared<const detail::TokenizerParts>(std::move(parts))) {}

  std::shared_ptr<const detail::TokenizerParts> parts_;
};

}  // namespace switchyard
