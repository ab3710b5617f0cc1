// Learns the merges of byte-pair encoding: again and again, the commonest pair of neighbours becomes one
// symbol. SentencePiece's trainer takes tens of seconds for this.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <queue>
#include <string>
#include <unordered_map>
#include <utility>

#include <switchyard/core/basics/list.hpp>

namespace switchyard::detail {

/// Byte b is symbol b, and merge i makes symbol 256 + i. Each merge visits only the words that have its pair.
class MergeLearner {
 public:
  using Symbol = std::uint32_t;
  using Pair = std::pair<Symbol, Symbol>;

  /// How often each word occurs.
  explicit MergeLearner(const std::map<std::string, Index>& counts) {
    for (const auto& [text, count] : counts) {
      Word& word = words_.emplace_back(count);
      for (const char byte : text) {
        const Symbol symbol = static_cast<unsigned char>(byte);
        if (!word.symbols.empty()) add({word.symbols.back(), symbol}, words_.size() - 1);
        word.symbols.push_back(symbol);
      }
    }
  }

  /// Of equally common pairs, the first in order. Nothing once each word is one symbol.
  std::optional<Pair> merge_next() {
    for (const Pair& pair : std::exchange(new_pairs_, {})) queue_.emplace(-uses_of(pair).count, pair);
    // A pair's count only falls while it waits, so it is corrected when it comes to the front.
    while (!queue_.empty()) {
      const auto [rank, pair] = queue_.top();
      queue_.pop();
      const Index count = uses_of(pair).count;
      if (count == 0) continue;
      if (count == -rank) {
        for (const Index word : std::exchange(uses_of(pair).words, {})) merge_in(word, pair);
        ++next_symbol_;
        return pair;
      }
      queue_.emplace(-count, pair);
    }
    return std::nullopt;
  }

 private:
  struct Word {
    Index count;
    List<Symbol> symbols{};
  };
  struct Uses {
    Index count = 0;
    List<Index> words;  ///< Those that have had the pair.
  };
  using Ranked = std::pair<Index, Pair>;

  Uses& uses_of(Pair pair) { return uses_[std::uint64_t{pair.first} << 32 | pair.second]; }

  void add(Pair pair, Index word) {
    Uses& uses = uses_of(pair);
    uses.count += words_[word].count;
    if (uses.words.empty()) new_pairs_.push_back(pair);
    if (uses.words.empty() || uses.words.back() != word) uses.words.push_back(word);
  }

  void merge_in(Index word, Pair pair) {
    const auto replace = [&](Pair before, Pair after) {
      uses_of(before).count -= words_[word].count;
      add(after, word);
    };
    List<Symbol>& symbols = words_[word].symbols;
    Index kept = 0;
    for (Index i = 0; i < symbols.size(); ++i) {
      if (i + 1 < symbols.size() && Pair(symbols[i], symbols[i + 1]) == pair) {
        if (kept > 0) replace({symbols[kept - 1], pair.first}, {symbols[kept - 1], next_symbol_});
        if (i + 2 < symbols.size()) replace({pair.second, symbols[i + 2]}, {next_symbol_, symbols[i + 2]});
        symbols[++i] = next_symbol_;
      }
      symbols[kept++] = symbols[i];
    }
    symbols.resize(kept);
  }

  List<Word> words_;
  std::unordered_map<std::uint64_t, Uses> uses_;
  List<Pair> new_pairs_;                                             // yet to be queued
  std::priority_queue<Ranked, List<Ranked>, std::greater<>> queue_;  // by minus the count
  Symbol next_symbol_ = 256;
};

}  // namespace switchyard::detail
