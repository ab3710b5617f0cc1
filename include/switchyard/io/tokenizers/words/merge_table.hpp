// The merges of byte-pair encoding, and the loop that applies them in n log n steps.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <limits>
#include <span>

#include <switchyard/io/tokenizers/vocabulary.hpp>

namespace switchyard::detail {

class MergeTable {
 public:
  explicit MergeTable(Index most_merges)
      : slots_(static_cast<Index>(std::bit_ceil(static_cast<std::size_t>(2 * most_merges + 2)))) {}

  /// Merges that are added earlier apply earlier.
  void add(Token left, Token right, Token merged) {
    const std::uint64_t pair = packed(left, right);
    slots_[slot_for(pair)] = {pair, count_++, static_cast<std::int32_t>(merged)};
  }

  /// Merges neighbours in place, the leftmost first among equal pairs. Returns how many symbols remain.
  [[nodiscard]] Index merge(std::span<Token> word) const {
    const Index size = std::ssize(word);
    if (size < 2) return size;
    require(size <= std::numeric_limits<std::int32_t>::max(), "Tokenizer", "a word of ", size,
            " characters is too long");
    List<Symbol> symbols;
    symbols.reserve(size);
    for (const Token id : word) {
      const auto place = static_cast<std::int32_t>(symbols.size());
      symbols.push_back({static_cast<std::int32_t>(id), place - 1, place + 1});
    }

    List<std::uint64_t> queue;  // a heap of ranks, each with the place of its pair
    queue.reserve(2 * size);
    const auto look_up_pair_at = [&](Index place) {
      Symbol& left = symbols[place];
      const Merge merge =
          left.next == size ? Merge{} : slots_[slot_for(packed(left.id, symbols[left.next].id))];
      left.rank = merge.rank;
      left.merged = merge.merged;
      if (merge.rank == none) return;
      queue.push_back(packed(merge.rank, place));
      std::ranges::push_heap(queue, std::greater{});
    };
    for (Index place = 0; place + 1 < size; ++place) look_up_pair_at(place);

    while (!queue.empty()) {
      std::ranges::pop_heap(queue, std::greater{});
      const std::uint64_t best = queue.back();
      queue.pop_back();
      const auto place = static_cast<std::int32_t>(best & 0xFFFF'FFFF);
      Symbol& left = symbols[place];
      if (left.rank == none || packed(left.rank, place) != best) continue;  // its pair has changed since
      Symbol& right = symbols[left.next];
      right.rank = none;
      left.id = left.merged;
      left.next = right.next;
      if (left.next < size) symbols[left.next].previous = place;
      if (left.previous >= 0) look_up_pair_at(left.previous);
      look_up_pair_at(place);
    }

    auto out = word.begin();
    for (Index place = 0; place < size; place = symbols[place].next) *out++ = symbols[place].id;
    return out - word.begin();
  }

 private:
  static constexpr std::int32_t none = -1;

  struct Merge {
    std::uint64_t pair = 0;
    std::int32_t rank = none;
    std::int32_t merged = none;
  };

  /// One of a linked list, with the merge that would join it to the next.
  struct Symbol {
    std::int32_t id = none;
    std::int32_t previous = none;
    std::int32_t next = none;
    std::int32_t rank = none;
    std::int32_t merged = none;
  };

  static std::uint64_t packed(Index high, Index low) {
    return static_cast<std::uint64_t>(high) << 32 | static_cast<std::uint64_t>(low);
  }

  /// That of the pair, or else the free one that it would take.
  [[nodiscard]] Index slot_for(std::uint64_t pair) const {
    const Index last = slots_.size() - 1;
    Index slot = static_cast<Index>(pair * 0x9E37'79B9'7F4A'7C15 >> 40) & last;
    while (slots_[slot].rank != none && slots_[slot].pair != pair) slot = (slot + 1) & last;
    return slot;
  }

  List<Merge> slots_;  // a hash table, at most half full
  std::int32_t count_ = 0;
};

}  // namespace switchyard::detail
