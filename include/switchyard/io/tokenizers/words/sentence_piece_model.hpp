// A model that the SentencePiece library runs.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <sentencepiece_processor.h>

#include <switchyard/io/tokenizers/pieces/model_fields.hpp>
#include <switchyard/io/tokenizers/steps/character_map.hpp>
#include <switchyard/io/tokenizers/words/word_model.hpp>

namespace switchyard::detail {

class SentencePieceModel final : public WordModel {
 public:
  SentencePieceModel(std::string_view serialized, const std::string& source) {
    std::string problem;
    try {
      problem = damage_in(ProtoMessage(serialized));
    } catch (const Error& error) {
      fail(source, "not a SentencePiece model, or cut short: ", error.what());
    }
    require(problem.empty(), source, problem);
    const auto status = pieces_.LoadFromSerializedProto({serialized.data(), serialized.size()});
    if (!status.ok()) fail(source, "not a SentencePiece model, or cut short: ", status.ToString());
  }

  [[nodiscard]] const sentencepiece::SentencePieceProcessor& pieces() const { return pieces_; }

  [[nodiscard]] std::shared_ptr<const Vocabulary> vocabulary() const {
    List<std::string> names;
    for (int id = 0; id < pieces_.GetPieceSize(); ++id) names.push_back(pieces_.IdToPiece(id));
    return std::make_shared<const Vocabulary>(std::move(names));
  }

  void append_ids(std::string_view word, List<Token>& ids) const override {
    const std::vector<int> found =
        word.size() < 3 * block_size ? ids_of(word) : ids_of(with_short_unknown_runs(word));
    ids.append_range(found);
  }

  void append_unknown_runs(std::string_view word, List<std::string>& runs) const override {
    for (std::string& piece : pieces_.EncodeAsPieces({word.data(), word.size()})) {
      if (pieces_.PieceToId(piece) == pieces_.unk_id()) runs.push_back(std::move(piece));
    }
  }

 private:
  static constexpr std::size_t block_size = 1024;

  /// What SentencePiece would not notice. It follows the table while it loads, to run a model's own tests,
  /// and ends a piece at a zero byte.
  static std::string damage_in(const ProtoMessage& model) {
    for (const std::string_view normalizer : model.repeated(piece_model::normalizer_spec)) {
      const std::string_view table = ProtoMessage(normalizer).bytes(piece_model::replacements);
      if (!table.empty() && !CharacterMap(table).is_whole())
        return "its table of Unicode replacements is damaged";
    }
    for (Index id = 0; const std::string_view piece : model.repeated(piece_model::piece_list)) {
      if (ProtoMessage(piece).bytes(piece_model::piece_text).contains('\0'))
        return concat("piece ", id, " holds a zero byte");
      ++id;
    }
    return "";
  }

  [[nodiscard]] std::vector<int> ids_of(std::string_view text) const {
    std::vector<int> ids;
    const auto status = pieces_.Encode({text.data(), text.size()}, &ids);
    if (!status.ok()) fail("Tokenizer", status.ToString());
    return ids;
  }

  [[nodiscard]] bool is_all_unknown(std::string_view block) const {
    if (block.contains(' ')) return false;
    const std::vector<int> ids = ids_of(block);
    return !ids.empty() && ids.back() == pieces_.unk_id() &&
           (ids.size() == 1 || (ids.size() == 2 && pieces_.IdToPiece(ids[0]) == piece_space));
  }

  /// A run of unknown characters is one token, but takes SentencePiece a time in the square of its length.
  /// So of several unknown blocks in a row, only the first and the last are kept.
  [[nodiscard]] std::string with_short_unknown_runs(std::string_view text) const {
    std::string kept;
    std::size_t last_start = 0;
    for (Index unknown_blocks = 0; !text.empty();) {
      std::size_t size = std::min(block_size, text.size());
      while (size < text.size() && (text[size] & 0xC0) == 0x80) ++size;
      unknown_blocks = is_all_unknown(text.substr(0, size)) ? unknown_blocks + 1 : 0;
      if (unknown_blocks > 2) kept.resize(last_start);
      last_start = kept.size();
      kept += text.substr(0, size);
      text.remove_prefix(size);
    }
    return kept;
  }

  sentencepiece::SentencePieceProcessor pieces_;
};

}  // namespace switchyard::detail
