// Byte-pair encoding: a word starts as its bytes or its characters, and neighbours are then merged.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <switchyard/io/formats/json.hpp>
#include <switchyard/io/tokenizers/words/byte_alphabet.hpp>
#include <switchyard/io/tokenizers/words/merge_table.hpp>
#include <switchyard/io/tokenizers/words/word_model.hpp>

namespace switchyard::detail {

class BytePairModel final : public WordModel {
 public:
  /// `vocab` maps each piece to its id.
  static std::shared_ptr<const Vocabulary> read_vocabulary(const nlohmann::json& vocab,
                                                           const std::string& source) {
    if (!vocab.is_object()) fail(source, "expected pieces with their ids, got ", excerpt(vocab));
    List<std::string> pieces(std::ssize(vocab));
    List<std::uint8_t> is_taken(pieces.size());
    for (const auto& [piece, value] : vocab.get_ref<const nlohmann::json::object_t&>()) {
      const Index id = is_index(value) ? value.get<Index>() : -1;
      if (id < 0 || id >= pieces.size() || std::exchange(is_taken[id], 1) != 0) {
        fail(source, "the ids of ", pieces.size(), " pieces must be from 0 to ", pieces.size() - 1,
             ", each once, but ", piece, " has ", excerpt(value));
      }
      pieces[id] = piece;
    }
    return std::make_shared<const Vocabulary>(std::move(pieces));
  }

  /// `options` is the model of tokenizer.json. A merge is "a b" or ["a", "b"].
  BytePairModel(std::shared_ptr<const Vocabulary> vocabulary, const nlohmann::json& merges,
                const std::string& merges_source, const JsonObject& options, bool is_byte_level)
      : vocabulary_(std::move(vocabulary)),
        merges_(std::ssize(merges)),
        is_byte_level_(is_byte_level),
        fuses_unknown_(options.get<bool>("fuse_unk", false)),
        prefers_whole_words_(options.get<bool>("ignore_merges", false)) {
    if (options.get<double>("dropout", 0) != 0) options.refuse("dropout", "null");
    for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (!options.get<std::string>(key, "").empty()) options.refuse(key, "empty");
    }
    if (const auto unknown = options.find<std::string>("unk_token")) {
      unknown_ = vocabulary_->find(*unknown);
      if (!unknown_) options.refuse("unk_token", "in the vocabulary");
    }
    const bool falls_back = options.get<bool>("byte_fallback", false);
    if (falls_back && is_byte_level) options.refuse("byte_fallback", "false after ByteLevel");
    for (std::size_t byte = 0; byte < 256; ++byte) {
      const std::string alone(1, static_cast<char>(byte));
      single_byte_ids_[byte] = vocabulary_->find(is_byte_level ? byte_alphabet.piece_of(alone) : alone);
      if (falls_back) fallback_ids_[byte] = vocabulary_->find(byte_piece(byte));
    }
    if (!merges.is_array()) fail(merges_source, "expected a list of merges, got ", excerpt(merges));
    for (const nlohmann::json& merge : merges) add_merge(merge, merges_source);
  }

  void append_ids(std::string_view word, List<Token>& ids) const override {
    if (const std::optional<Token> id = whole_word_id(word)) return ids.push_back(*id);
    const Index start = ids.size();
    append_symbols(word, ids, nullptr);
    ids.resize(start + merges_.merge({ids.begin() + start, ids.end()}));
  }

  void append_unknown_runs(std::string_view word, List<std::string>& runs) const override {
    List<Token> ignored;
    if (!whole_word_id(word)) append_symbols(word, ignored, &runs);
  }

 private:
  void add_merge(const nlohmann::json& merge, const std::string& source) {
    std::array<std::string_view, 2> parts;
    if (merge.is_string()) {
      const std::string_view both = merge.get_ref<const std::string&>();
      if (both.starts_with("#version")) return;  // the tokenizers library takes it for a heading
      if (std::ranges::count(both, ' ') == 1)
        parts = {both.substr(0, both.find(' ')), both.substr(both.find(' ') + 1)};
    } else if (merge.is_array() && merge.size() == 2 && merge[0].is_string() && merge[1].is_string()) {
      parts = {merge[0].get_ref<const std::string&>(), merge[1].get_ref<const std::string&>()};
    }
    if (parts[0].empty() || parts[1].empty())
      fail(source, "expected a merge of two pieces, got ", excerpt(merge));
    const auto id_of = [&](std::string_view piece) {
      const std::optional<Token> id = vocabulary_->find(piece);
      if (!id)
        fail(source, "the merge ", excerpt(merge), " needs ", valid_utf8(piece),
             ", which the vocabulary lacks");
      return *id;
    };
    merges_.add(id_of(parts[0]), id_of(parts[1]), id_of(std::string(parts[0]).append(parts[1])));
  }

  [[nodiscard]] std::optional<Token> whole_word_id(std::string_view word) const {
    if (!prefers_whole_words_) return std::nullopt;
    return is_byte_level_ ? vocabulary_->find(byte_alphabet.piece_of(word)) : vocabulary_->find(word);
  }

  /// The word before any merge. Without an unknown token, transformers leaves out what it cannot spell.
  void append_symbols(std::string_view word, List<Token>& ids, List<std::string>* unknown_runs) const {
    const auto fallback_of = [&](char byte) { return fallback_ids_[static_cast<unsigned char>(byte)]; };
    std::string unknown;
    const auto end_unknown = [&] {
      if (unknown.empty() || !unknown_) return;
      ids.push_back(*unknown_);
      if (unknown_runs != nullptr) unknown_runs->push_back(valid_utf8(unknown));
      unknown.clear();
    };
    while (!word.empty()) {
      const std::string_view unit = word.substr(0, is_byte_level_ ? 1 : first_character(word).size);
      word.remove_prefix(unit.size());
      if (const auto id = unit.size() == 1 ? single_byte_ids_[static_cast<unsigned char>(unit[0])]
                                           : vocabulary_->find(unit)) {
        end_unknown();
        ids.push_back(*id);
      } else if (std::ranges::all_of(unit, [&](char byte) { return fallback_of(byte).has_value(); })) {
        for (const char byte : unit) ids.push_back(fallback_of(byte).value());
      } else {
        if (!fuses_unknown_) end_unknown();
        unknown += unit;
      }
    }
    end_unknown();
  }

  std::shared_ptr<const Vocabulary> vocabulary_;
  MergeTable merges_;
  std::array<std::optional<Token>, 256> single_byte_ids_{};
  std::array<std::optional<Token>, 256> fallback_ids_{};
  std::optional<Token> unknown_;
  bool is_byte_level_;
  bool fuses_unknown_;
  bool prefers_whole_words_;
};

}  // namespace switchyard::detail
