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
  equal_steps,  ///< The first of each stretch: see DataSplit::periodic.
};

struct Dataset {
  Index size = 0;
  /// Adds one example to `batch`. Anything random about it must be drawn from `noise`.
  std::function<void(Index example, RandomStream noise, Batch& batch)> add{};
  /// Changes whenever the examples do, so that a run is not resumed on other data.
  std::uint64_t fingerprint = 0;
  EvaluationOrder evaluation_order = EvaluationOrder::as_given;
};

struct DataSplit {
  Dataset training{};
  Dataset heldout{};  ///< May be empty.
  /// The same data with the last example of each stretch held out, and sampled at equal steps. Runs of format
  /// version 1 began on this split, and resume on it.
  std::shared_ptr<const DataSplit> periodic{};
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

namespace detail {

/// Holds out example `place(b)` of each block b of `period` examples. Those behind the last block all train.
inline DataSplit split_in_blocks(const Dataset& all, Index period, RandomStream fingerprint,
                                 const auto& place) {
  const Index held = all.size / period;
  const auto subset = [&](Index size, auto example) {
    return Dataset{size,
                   [add = all.add, example](Index i, RandomStream noise, Batch& batch) {
                     add(example(i), noise, batch);
                   },
                   fingerprint.bits(size)};
  };
  const auto trained = [=](Index i) {
    const Index block = i / (period - 1);
    return i + block + (block < held && i % (period - 1) >= place(block) ? 1 : 0);
  };
  return {subset(all.size - held, trained),
          subset(held, [=](Index block) { return block * period + place(block); })};
}

}  // namespace detail

/// Holds out one example in twenty, but at least one and not much over `most`. Each stretch of the data gives
/// one, from a place that is drawn at random: a fixed place would always hit the same class where data
/// cycles.
inline DataSplit hold_out(const Dataset& all, Index most = 1024) {
  require(all.size >= 2, "data",
          "it is too short: training needs 2 examples, so that one can be held out, and this makes ",
          all.size);
  require_positive(most, "hold_out", "the number to hold out");
  const Index period = std::min(all.size, std::max<Index>(20, all.size / most));
  const RandomStream fingerprint(all.fingerprint);
  DataSplit split = detail::split_in_blocks(all, period, fingerprint.at("drawn"), [period](Index block) {
    return RandomStream(0).at("held out").below(period, block);
  });
  DataSplit periodic =
      detail::split_in_blocks(all, period, fingerprint, [period](Index /*block*/) { return period - 1; });
  split.heldout.evaluation_order = EvaluationOrder::mixed;
  periodic.heldout.evaluation_order = EvaluationOrder::equal_steps;
  split.periodic = std::make_shared<const DataSplit>(std::move(periodic));
  return split;
}

}  // namespace switchyard
