// Examples by number. What a step trains on is a function of the seed and the step, so there is no reader
// state to save, and every process can fetch its own part of a batch.
#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <memory>

#include <switchyard/core/random.hpp>
#include <switchyard/models/batch.hpp>

namespace switchyard {

/// How evaluate() picks examples, and makes batches of them.
enum class EvaluationOrder : std::uint8_t {
  as_given,  ///< One from a random place in each stretch of the data.
  /// The same examples, mixed as training mixes its own. Neighbours in a text ask for the same experts, so a
  /// batch of them would overflow far more than any batch in training.
  mixed,
  equal_steps,  ///< The first of each stretch: for runs of format version 1.
};

struct Dataset {
  Index size = 0;
  /// Adds one example to `batch`. Anything random about it must be drawn from `noise`.
  std::function<void(Index example, RandomStream noise, Batch& batch)> add{};
  /// Changes whenever the examples do, so that a run is not resumed on other data.
  std::uint64_t fingerprint = 0;
  EvaluationOrder evaluation_order = EvaluationOrder::as_given;
  /// Empty, or a number for each example that only its copies share. hold_out() then keeps copies together.
  List<std::uint64_t> digests{};
};

struct DataSplit {
  Dataset training{};
  Dataset heldout{};  ///< May be empty.
  /// The same data as an earlier version split it. A run resumes on the split that it began on.
  std::shared_ptr<const DataSplit> earlier{};
};

/// Where position `i` goes in a random order of `size` things, without a table: a Feistel network permutes
/// the next power of four, and is applied again until it lands below `size`.
inline Index shuffled(Index i, Index size, RandomStream order) {
  const int half_bits = (std::bit_width(static_cast<std::uint64_t>(size)) + 1) / 2;
  const Index half = Index{1} << half_bits;
  do {
    Index left = i / half;
    Index right = i % half;
    for (Index round = 0; round < 6; ++round)
      left = std::exchange(right, left ^ order.at(round).below(half, right));
    i = left * half + right;
  } while (i >= size);
  return i;
}

}  // namespace switchyard
