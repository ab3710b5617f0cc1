// All of a tokenizer's ids: its vocabulary, the tokens that were added to it, and which of them are special.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <switchyard/io/tokenizers/vocabulary.hpp>

namespace switchyard::detail {

/// A token that is found in the text before the text is cut into words.
struct AddedToken {
  std::string content;
  bool special = true;       ///< It is not found in raw text.
  bool normalized = false;   ///< It is looked for in the normalised text.
  bool single_word = false;  ///< It is not found inside a word.
  bool lstrip = false;       ///< It swallows the white space before it.
  bool rstrip = false;       ///< It swallows the white space after it.

  friend bool operator==(const AddedToken&, const AddedToken&) = default;
};

using AddedTokens = std::map<Token, AddedToken>;

struct SpecialIds {
  std::optional<Token> start{};
  std::optional<Token> end{};
  std::optional<Token> pad{};
  std::optional<Token> unknown{};
  List<Token> sentinels{};
  List<Token> opening{};
  List<Token> closing{};
};

class TokenTable {
 public:
  explicit TokenTable(std::shared_ptr<const Vocabulary> vocabulary) : vocabulary_(std::move(vocabulary)) {}

  [[nodiscard]] const Vocabulary& vocabulary() const { return *vocabulary_; }
  [[nodiscard]] const AddedTokens& added() const { return added_; }
  [[nodiscard]] Index size() const {
    return std::max(vocabulary_->size(), added_.empty() ? 0 : added_.rbegin()->first + 1);
  }

  [[nodiscard]] bool was_added(const std::string& content) const { return added_ids_.contains(content); }
  [[nodiscard]] std::optional<Token> find(const std::string& content) const {
    const auto found = added_ids_.find(content);
    return found == added_ids_.end() ? vocabulary_->find(content) : found->second;
  }

  /// A token that is known already keeps its id, and any other gets the next one.
  Token add(const AddedToken& token) {
    const Token id = find(token.content).value_or(size());
    put(id, token);
    return id;
  }

  void put(Token id, const AddedToken& token) {
    added_[id] = token;
    added_ids_[token.content] = id;
  }

  /// For a token that was added.
  void make_special(const std::string& content) { added_.at(added_ids_.at(content)).special = true; }

  /// The ids of <extra_id_0>, <extra_id_1> and so on. mT5 has them among its pieces, each after a space.
  [[nodiscard]] List<Token> sentinels() const {
    const std::string prefix(find(sentinel_name(0)) ? "" : piece_space);
    List<Token> ids;
    while (const std::optional<Token> id = find(prefix + sentinel_name(ids.size()))) ids.push_back(*id);
    return ids;
  }

  /// For each id, whether it is a special token or a sentinel.
  [[nodiscard]] List<std::uint8_t> special_flags() const {
    List<std::uint8_t> flags(size());
    for (const auto& [id, token] : added_) flags[id] = token.special ? 1 : 0;
    for (const Token id : sentinels()) flags[id] = 1;
    return flags;
  }

 private:
  std::shared_ptr<const Vocabulary> vocabulary_;
  AddedTokens added_;
  std::map<std::string, Token> added_ids_;
};

}  // namespace switchyard::detail
