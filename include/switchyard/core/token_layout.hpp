// Which rows of a [rows, d] matrix belong to which sequence, and which are padding.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/core/basics/size.hpp>
#include <switchyard/core/matrix.hpp>
#include <switchyard/core/random.hpp>

namespace switchyard {

/// Sequences follow one another and may differ in length, so a batch need not be padded at all.
class TokenLayout {
 public:
  TokenLayout() = default;

  /// `batch` sequences of `length` rows. In `mask` [batch · length], 0 marks padding; empty means none.
  TokenLayout(Index batch, Index length, std::span<const std::uint8_t> mask = {}) {
    const Index rows = checked_product(batch, length);
    require(mask.empty() || std::ssize(mask) == rows, "TokenLayout", "expected a mask of shape ",
            Shape{batch, length}, ", got ", mask.size(), " values");
    for (Index s = 0; s < batch; ++s) add_sequence(length, mask.empty() ? nullptr : mask.data() + s * length);
  }

  /// Empties the layout but keeps its storage. `first_sequence` is the number, in the whole batch, of the
  /// next sequence to be added: noise is drawn by that number.
  void clear(Index first_sequence = 0) {
    first_sequence_ = first_sequence;
    tokens_ = 0;
    longest_ = 0;
    ends_.clear();
    places_.clear();
  }

  /// `mask` holds `length` values, or is null for a sequence without padding.
  [[gnu::noinline]] void add_sequence(Index length, const std::uint8_t* mask = nullptr) {
    require(length >= 0, "TokenLayout", "a length must not be negative, got ", length);
    Index real = 0;
    for (Index i = 0; i < length; ++i) {
      places_.push_back({sequences(), mask == nullptr || mask[i] != 0 ? real++ : padding});
    }
    tokens_ += real;
    longest_ = std::max(longest_, length);
    ends_.push_back(rows());
  }

  [[nodiscard]] Index rows() const { return places_.size(); }
  /// Rows that are not padding.
  [[nodiscard]] Index tokens() const { return tokens_; }
  [[nodiscard]] Index sequences() const { return ends_.size(); }
  /// The most rows in one sequence.
  [[nodiscard]] Index longest() const { return longest_; }
  [[nodiscard]] Range rows_of(Index sequence) const {
    return {sequence == 0 ? 0 : ends_[sequence - 1], ends_[sequence]};
  }
  [[nodiscard]] bool is_real(Index row) const { return places_[row].position != padding; }
  [[nodiscard]] Index sequence_of(Index row) const { return places_[row].sequence; }
  /// How many real tokens of its sequence come before a real row.
  [[nodiscard]] Index position_of(Index row) const { return places_[row].position; }

  /// The stream of one token, which padding on either side does not change.
  [[nodiscard]] RandomStream stream_of(Index row, RandomStream site) const {
    return site.at(first_sequence_ + sequence_of(row)).at(position_of(row));
  }

 private:
  static constexpr Index padding = -1;
  struct Place {
    Index sequence;
    Index position;
  };

  Index first_sequence_ = 0;
  Index tokens_ = 0;
  Index longest_ = 0;
  List<Index> ends_;
  List<Place> places_;
};

}  // namespace switchyard
