// Keeps the keys and values of the texts that are being generated, so that each token is computed once.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include <switchyard/core/basics/scalar.hpp>
#include <switchyard/core/token_layout.hpp>
#include <switchyard/layers/attention/cached_keys.hpp>

namespace switchyard {

struct BlockCache {
  CachedKeys own;     ///< Of the texts' earlier tokens.
  CachedKeys memory;  ///< Of the encoder's output, where the block attends to that.
};

/// Each text has a lane in each block's matrices: room() rows, of which its tokens fill the first.
class KeyValueCache {
 public:
  /// Starts with `texts` empty texts, and can hold `most_texts` at once.
  KeyValueCache(Index blocks, const KeyForm& form, Index texts, Index most_texts)
      : blocks_(blocks), form_(form), lanes_(most_texts) {
    require(texts <= most_texts, "KeyValueCache", "room was made for ", most_texts, " texts, got ", texts);
    for (Index i = 0; i < texts; ++i) texts_.push_back({.lane = i});
  }

  [[nodiscard]] BlockCache& block(Index i) { return blocks_[i]; }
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
    for (Index i = 0; i < texts(); ++i) {
      Text& text = texts_[i];
      text.length += incoming.rows_of(i).size();
      Stamps& stamps = lanes_[text.lane];
      ++latest_stamp_;
      while (stamps.size() < text.length) stamps.push_back(latest_stamp_);
    }
    for (BlockCache& block : blocks_) {
      block.own.rows().of_sequence.clear();
      block.memory.rows().of_sequence.clear();
      for (const Text& text : texts_) {
        block.own.rows().of_sequence.push_back(text.rows(room_));
        block.memory.rows().of_sequence.push_back(text.memory_rows);
      }
    }
  }

  /// The next texts continue these ones. One may be named several times, or not at all.
  void select(const List<Index>& parents, Context& context) {
    require(parents.size() <= lanes_.size(), "KeyValueCache", "room was made for ", lanes_.size(),
            " texts, got ", parents.size());
    enum class Use : std::uint8_t { free, wanted, taken };
    List<Use> use(lanes_.size(), Use::free);
    for (const Index parent : parents) {
      require(parent >= 0 && parent < texts(), "KeyValueCache", "there is no text ", parent);
      use[texts_[parent].lane] = Use::wanted;
    }
    // A first child takes over its parent's lane. Further children copy it into a free one.
    List<Text> children;
    List<Copy> copies;
    Index spare = 0;
    for (const Index parent : parents) {
      Text child = texts_[parent];
      if (use[child.lane] == Use::taken) {
        while (use[spare] != Use::free) ++spare;
        copies.push_back(share_past(child, spare));
        child.lane = spare;
      }
      use[child.lane] = Use::taken;
      children.push_back(child);
    }
    texts_ = std::move(children);
    context.parallel_for(copies.empty() ? 0 : blocks_.size(), [&](Index i, Index /*worker*/) {
      for (const Copy& copy : copies) blocks_[i].own.copy_rows(blocks_[i].own, copy.from, copy.first);
    });
  }

 private:
  /// For each row that a lane has filled, a number that only the copies of that row share.
  using Stamps = List<Index>;

  struct Text {
    Index lane = 0;
    Index length = 0;
    Range memory_rows{};

    [[nodiscard]] Range rows(Index room) const { return {lane * room, lane * room + length}; }
  };

  struct Copy {
    Range from;
    Index first;
  };

  void require_sequence_each(const TokenLayout& layout) const {
    require(layout.sequences() == texts(), "KeyValueCache", "expected a sequence for each of ", texts(),
            " texts, got ", layout.sequences());
  }

  /// The rows that `lane` needs of `text`. Beams share their prompt and most of their past, so those are few.
  Copy share_past(const Text& text, Index lane) {
    const Stamps& wanted = lanes_[text.lane];
    const Index same = std::ranges::mismatch(wanted, lanes_[lane]).in1 - wanted.begin();
    const Range from = text.rows(room_);
    lanes_[lane] = wanted;
    return {{from.begin + same, from.end}, lane * room_ + same};
  }

  /// Memory follows the text that is generated, not the limit that was set for it.
  void grow(Index room) {
    const Index rows = checked_product(lanes_.size(), room);
    // Finished texts' rows are not written in the larger matrices, so the system gives them no memory.
    const Index rows_in_use = room_ == 0 ? rows : texts() * room;
    detail::require_memory(as_double(rows_in_use) * as_double(blocks_.size() * form_.bytes()),
                           "the keys and values of all prompts and beams");
    for (BlockCache& block : blocks_) {
      CachedKeys larger(form_, rows);
      for (const Text& text : texts_) larger.copy_rows(block.own, text.rows(room_), text.rows(room).begin);
      block.own = std::move(larger);
    }
    List<Stamps> kept(lanes_.size());
    for (const Text& text : texts_) kept[text.lane] = std::move(lanes_[text.lane]);
    lanes_ = std::move(kept);
    room_ = room;
  }

  List<BlockCache> blocks_;
  KeyForm form_;
  List<Stamps> lanes_;
  Index latest_stamp_ = 0;
  Index room_ = 0;
  List<Text> texts_;
};

}  // namespace switchyard
