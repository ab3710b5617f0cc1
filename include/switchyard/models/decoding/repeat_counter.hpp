// Numbers the repeats in an endless stream of prompts, in bounded memory.
#pragma once

#include <functional>
#include <memory_resource>
#include <string_view>
#include <unordered_map>

#include <switchyard/core/basics/size.hpp>

namespace switchyard {

/// Gives the `variants` of Sampling, so that equal prompts get different samples across batches.
class RepeatCounter {
 public:
  explicit RepeatCounter(Index most_remembered = 250'000) : most_remembered_(most_remembered) {}

  /// How often `prompt` came before. A prompt for which there is no room gets its place in the stream, which
  /// differs for each repeat as well.
  Index next_variant(std::string_view prompt) {
    const Index place = prompts_++;
    const std::size_t hash = std::hash<std::string_view>()(prompt);
    return is_full() && !counts_.contains(hash) ? place : counts_[hash]++;
  }

  [[nodiscard]] bool is_full() const { return std::ssize(counts_) >= most_remembered_; }

 private:
  Index most_remembered_;
  Index prompts_ = 0;
  // Small lasting allocations between the large passing ones of each batch would keep the heap from being
  // reused, at tens of kilobytes a prompt.
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<std::size_t, Index> counts_{&memory_};
};

}  // namespace switchyard
