// Text to ids. Added tokens are cut out, and the rest is normalised, split into words, and encoded word by
// word.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <switchyard/io/tokenizers/steps/normalizer.hpp>
#include <switchyard/io/tokenizers/steps/token_finder.hpp>
#include <switchyard/io/tokenizers/steps/word_splitter.hpp>
#include <switchyard/io/tokenizers/token_table.hpp>
#include <switchyard/io/tokenizers/words/word_cache.hpp>

namespace switchyard::detail {

struct EncodingSteps {
  std::shared_ptr<const WordModel> model;
  Normalizer normalizer{};
  WordSplitter splitter{};
  bool takes_any_bytes = false;  ///< Otherwise U+FFFD replaces whatever is not UTF-8.
  bool is_byt5 = false;          ///< transformers finds its added tokens in one pass, and in Python.

  /// What the text holds where it has this token.
  [[nodiscard]] std::string text_of(const AddedToken& token) const {
    return token.normalized ? normalizer.apply({token.content}) : token.content;
  }
};

class Encoder {
 public:
  Encoder(EncodingSteps steps, const TokenTable& tokens, std::optional<Token> unknown)
      : steps_(std::move(steps)), special_pieces_(tokens.vocabulary().size()) {
    const List<std::uint8_t> is_special = tokens.special_flags();
    List<TokenFinder::Entry> raw;
    List<TokenFinder::Entry> normalized;
    for (const auto& [id, token] : tokens.added()) {
      AddedToken& sought = (token.normalized && !steps_.is_byt5 ? normalized : raw)
                               .emplace_back(TokenFinder::Entry{id, token})
                               .token;
      sought.content = steps_.text_of(token);
      sought.special = is_special[id] != 0;
    }
    raw_tokens_ = {std::move(raw), steps_.is_byt5};
    normalized_tokens_ = {std::move(normalized), steps_.is_byt5};
    for (Token id = 0; id < special_pieces_.size(); ++id) {
      const std::string& piece = tokens.vocabulary()[id];
      if (is_special[id] != 0 && id != unknown && piece.size() > last_character(piece).size)
        special_pieces_[id] = piece;
    }
  }

  void append_ids(Stretch text, SpecialText special, List<Token>& ids) const {
    for_each_word(
        text, special,
        [&](Stretch word) {
          const Index start = ids.size();
          words_.append_ids(*steps_.model, word.text, ids);
          if (special == SpecialText::plain) respell_special_pieces(ids, start);
        },
        [&](Token id) { ids.push_back(id); });
  }

  [[nodiscard]] List<std::string> unknown_runs(std::string_view text) const {
    List<std::string> runs;
    for_each_word(
        {text, Stretch::Place::text_start}, SpecialText::recognised,
        [&](Stretch word) { steps_.model->append_unknown_runs(word.text, runs); }, [](Token /*added*/) {});
    return runs;
  }

 private:
  void for_each_word(Stretch text, SpecialText special, StretchSink on_word,
                     FunctionRef<void(Token)> on_token) const {
    std::string repaired;
    if (!steps_.takes_any_bytes && utf8_prefix_size(text.text) < text.text.size()) {
      repaired = valid_utf8(text.text);
      text.text = repaired;
    }
    const auto split = [&](Stretch stretch) { steps_.splitter.split(stretch, on_word); };
    const auto normalize = [&](Stretch stretch) {
      if (steps_.normalizer.is_empty()) return normalized_tokens_.split(stretch, special, split, on_token);
      normalized_tokens_.split({steps_.normalizer.apply(stretch), stretch.place}, special, split, on_token);
    };
    raw_tokens_.split(text, special, normalize, on_token);
  }

  /// A special token that is a piece too, as mT5's sentinels are, can come out of a word. In raw text it is
  /// spelled in two parts instead.
  void respell_special_pieces(List<Token>& ids, Index start) const {
    const auto is_special = [&](Token id) { return !special_pieces_[id].empty(); };
    if (std::none_of(ids.begin() + start, ids.end(), is_special)) return;
    const std::vector<Token> word(ids.begin() + start, ids.end());
    ids.resize(start);
    for (const Token id : word) {
      const std::string_view piece = special_pieces_[id];
      if (piece.empty()) {
        ids.push_back(id);
        continue;
      }
      const std::size_t cut = piece.size() - last_character(piece).size;
      steps_.model->append_ids(piece.substr(0, cut), ids);
      steps_.model->append_ids(piece.substr(cut), ids);
    }
  }

  EncodingSteps steps_;
  WordCache words_;
  TokenFinder raw_tokens_;
  TokenFinder normalized_tokens_;
  List<std::string> special_pieces_;  // by id, and empty for an ordinary piece
};

}  // namespace switchyard::detail
