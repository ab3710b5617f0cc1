// The pieces that a tokenizer cuts words into, by id and by name.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/layers/embedding.hpp>

namespace switchyard::detail {

/// U+2581, which stands for a space in the pieces of SentencePiece and of its imitations.
inline constexpr std::string_view piece_space = "\xE2\x96\x81";
inline constexpr std::string_view sentinel_start = "<extra_id_";

inline std::string sentinel_name(Index i) { return std::string(sentinel_start) + std::to_string(i) + ">"; }

/// The piece that stands for one byte of an unknown character, such as <0x0A>.
inline std::string byte_piece(std::size_t byte) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  return {'<', '0', 'x', digits[byte / 16], digits[byte % 16], '>'};
}

class Vocabulary {
 public:
  explicit Vocabulary(List<std::string> pieces) : pieces_(std::move(pieces)) {
    ids_.reserve(static_cast<std::size_t>(size()));
    for (Token id = 0; id < size(); ++id) ids_[pieces_[id]] = id;
  }
  Vocabulary(const Vocabulary&) = delete;
  Vocabulary& operator=(const Vocabulary&) = delete;

  [[nodiscard]] Index size() const { return pieces_.size(); }
  [[nodiscard]] const std::string& operator[](Token id) const { return pieces_[id]; }
  [[nodiscard]] std::optional<Token> find(std::string_view piece) const {
    const auto found = ids_.find(piece);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  List<std::string> pieces_;
  std::unordered_map<std::string_view, Token> ids_;  // its keys are views of pieces_
};

}  // namespace switchyard::detail
