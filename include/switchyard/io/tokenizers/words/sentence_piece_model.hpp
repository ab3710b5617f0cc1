// A model that the SentencePiece library runs.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <sentencepiece_processor.h>

#include <switchyard/io/tokenizers/words/word_model.hpp>

namespace switchyard::detail {

class SentencePieceModel final : public WordModel {
 public:
  SentencePieceModel(std::string_view serialized, const std::string& source) {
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
    std::vector<int> found;
    const auto status = pieces_.Encode({word.data(), word.size()}, &found);
    if (!status.ok()) fail("Tokenizer", status.ToString());
    ids.insert(ids.end(), found.begin(), found.end());
  }

  void append_unknown_runs(std::string_view word, List<std::string>& runs) const override {
    for (std::string& piece : pieces_.EncodeAsPieces({word.data(), word.size()})) {
      if (pieces_.PieceToId(piece) == pieces_.unk_id()) runs.push_back(std::move(piece));
    }
  }

 private:
  sentencepiece::SentencePieceProcessor pieces_;
};

}  // namespace switchyard::detail
