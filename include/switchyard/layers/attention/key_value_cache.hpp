// Keeps the keys and values of the texts that are being generated, so that each token is computed once.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include <switchyard/core/basics/scalar.hpp>
#include <switchyard/core/token_layout.hpp>
#include <switchyard/layers/attention/key_values.hpp>

namespace switchyard {

template <class Scalar>
struct BlockCache {
  KeyValues<Scalar> own;     ///< Of the texts' earlier tokens.
  KeyValues<Scalar> memory;  ///< Of the encoder's output, where the block attends to that.

  /// Puts the keys and values of new tokens into the last rows of their texts, and returns all.
  const KeyValues<Scalar>& append(const KeyValues<Scalar>& latest) {
    for (Index text = 0; text < own.rows_of.size(); ++text) {
      const Range from = latest.rows_of[text];
      const Range to{own.rows_of[text].end - from.size(), own.rows_of[text].end};
      copy<Scalar>(latest.keys.view().slice(from), own.keys.view().slice(to));
      copy<Scalar>(latest.values.view().slice(from), own.values.view().slice(to));
    }
    return own;
  }
};

/// Each text has a lane in each block's matrices: room() rows, of which its tokens fill the first.
template <class Scalar>
class KeyValueCache {
 public:
  /// Starts with `texts` empty texts, and can hold `most_texts` at once. `width` is that of a token's keys.
  KeyValueCache(Index blocks, Index width, Index texts, Index most_texts)
      : blocks_(blocks), width_(width), lanes_(most_texts) {
    require(texts <= most_texts, "KeyValueCache", "room was made for ", most_texts, " texts, got ", texts);
    for (Index i = 0; i < texts; ++i) texts_.push_back({.lane = i});
  }

  [[nodiscard]] BlockCache<Scalar>& block(Index i) { return blocks_[i]; }
  [[nodiscard]] Index texts() const { return texts_.size(); }
  [[nodiscard]] Index length(Index text) const { return texts_[text].length; }
  [[nodiscard]] Index room() const { return room_; }

  /// Text i attends to sequence i of the encoder's output, whose keys the caller puts in each block's
  /// `memory`.
  void attend_to(const TokenLayout& memory) {
    require_sequence_each(memory);
    for (Index i = 0; i < texts(); ++i) texts_[i].memory_rows = memory.rows_of(i);
  }

  /// Lengthens each text by its sequence of `incoming`: a whole prompt, or one token. The blocks then fill
  /// the new rows, with append().
  void extend(const TokenLayout& incoming) {
    require_sequence_each(incoming);
    require(incoming.tokens() == incoming.rows(), "KeyValueCache", "a text cannot have padding");
    Index longest = 0;
    for (Index i = 0; i < texts(); ++i)
      longest = std::max(longest, texts_[i].length + incoming.rows_of(i).size());
    // A process with no texts still attends, with matrices of the right width.
    if (longest > room_ || room_ == 0)
      grow(std::max({Index{32}, 2 * room_, longest + std::min<Index>(longest, 256)}));
    for (Index i = 0; i < texts(); ++i) texts_[i].length += incoming.rows_of(i).size();
    for (BlockCache<Scalar>& block : blocks_) {
      block.own.rows_of.clear();
      block.memory.rows_of.clear();
      for (const Text& text : texts_) {
        block.own.rows_of.push_back(text.rows(room_));
        block.memory.rows_of.push_back(text.memory_rows);
      }
    }
  }

  /// The next texts continue these ones. One may be named several times, or not at all.
  void select(const List<Index>& parents) {
    require(parents.size() <= lanes_, "KeyValueCache", "room was made for ", lanes_, " texts, got ",
            parents.size());
    enum class Use : std::uint8_t { free, wanted, taken };
    List<Use> use(lanes_, Use::free);
    for (const Index parent : parents) {
      require(parent >= 0 && parent < texts(), "KeyValueCache", "there is no text ", parent);
      use[texts_[parent].lane] = Use::wanted;
    }
    // A first child takes over its parent's lane. Further children copy it into a free one.
    List<Text> children;
    Index spare = 0;
    for (const Index parent : parents) {
      Text child = texts_[parent];
      if (use[child.lane] == Use::taken) {
        while (use[spare] != Use::free) ++spare;
        child.lane = spare;
        for_each_matrix([&](Matrix<Scalar>& matrix) {
          copy<Scalar>(matrix.view().slice(texts_[parent].rows(room_)),
                       matrix.view().slice(child.rows(room_)));
        });
      }
      use[child.lane] = Use::taken;
      children.push_back(child);
    }
    texts_ = std::move(children);
  }

 private:
  struct Text {
    Index lane = 0;
    Index length = 0;
    Range memory_rows{};

    [[nodiscard]] Range rows(Index room) const { return {lane * room, lane * room + length}; }
  };

  void require_sequence_each(const TokenLayout& layout) const {
    require(layout.sequences() == texts(), "KeyValueCache", "expected a sequence for each of ", texts(),
            " texts, got ", layout.sequences());
  }

  void for_each_matrix(const auto& body) {
    for (BlockCache<Scalar>& block : blocks_) {
      body(block.own.keys);
      body(block.own.values);
    }
  }

  /// Memory follows the text that is generated, not the limit that was set for it.
  void grow(Index room) {
    const Index rows = checked_product(lanes_, room);
    // Finished texts' rows are not written in the larger matrices, so the system gives them no memory.
    const Index rows_in_use = room_ == 0 ? rows : texts() * room;
    detail::require_memory(as_double(rows_in_use) * as_double(2 * blocks_.size() * width_) * sizeof(Scalar),
                           "the keys and values of all prompts and beams");
    for_each_matrix([&](Matrix<Scalar>& matrix) {
      Matrix<Scalar> larger;
      larger.reuse_as(rows, width_);
      for (const Text& text : texts_) {
        if (text.length > 0)
          copy<Scalar>(matrix.view().slice(text.rows(room_)), larger.view().slice(text.rows(room)));
      }
      matrix = std::move(larger);
    });
    room_ = room;
  }

  List<BlockCache<Scalar>> blocks_;
  Index width_;
  Index lanes_;
  Index room_ = 0;
  List<Text> texts_;
};

}  // namespace switchyard
