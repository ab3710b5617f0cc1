// The ids of short words that were met lately. Most words of a text are repeats.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include <switchyard/io/tokenizers/words/word_model.hpp>

namespace switchyard::detail {

/// Any number of threads may use it. None waits: a thread that finds a slot in use asks the model instead.
class WordCache {
 public:
  void append_ids(const WordModel& model, std::string_view word, List<Token>& ids) const {
    if (word.size() > longest_word) return model.append_ids(word, ids);
    Slot& slot = slots_[std::hash<std::string_view>{}(word) % slot_count];
    if (slot.append_if_held(word, ids)) return;
    const Index start = ids.size();
    model.append_ids(word, ids);
    slot.hold(word, {ids.begin() + start, ids.end()});
  }

 private:
  static constexpr std::size_t slot_count = 1U << 15;
  static constexpr std::size_t longest_word = 25;
  static constexpr std::size_t most_ids = 9;

  /// One cache line. Before its first use it has no ids, and matches no word.
  struct alignas(64) Slot {
    std::array<std::int32_t, most_ids> ids{};
    std::array<char, longest_word> letters{};
    std::uint8_t letter_count = 0;
    std::uint8_t id_count = 0;
    std::atomic_flag is_in_use{};

    bool append_if_held(std::string_view word, List<Token>& to) {
      if (is_in_use.test_and_set(std::memory_order_acquire)) return false;
      const std::size_t count = word == std::string_view(letters.data(), letter_count) ? id_count : 0;
      const auto found = ids;
      is_in_use.clear(std::memory_order_release);
      for (const Token id : std::span(found).first(count)) to.push_back(id);
      return count > 0;
    }

    void hold(std::string_view word, std::span<const Token> its_ids) {
      if (its_ids.size() > most_ids || is_in_use.test_and_set(std::memory_order_acquire)) return;
      std::ranges::copy(word, letters.begin());
      std::ranges::transform(its_ids, ids.begin(), [](Token id) { return static_cast<std::int32_t>(id); });
      letter_count = static_cast<std::uint8_t>(word.size());
      id_count = static_cast<std::uint8_t>(its_ids.size());
      is_in_use.clear(std::memory_order_release);
    }
  };

  std::unique_ptr<Slot[]> slots_ = std::make_unique<Slot[]>(slot_count);
};

}  // namespace switchyard::detail
