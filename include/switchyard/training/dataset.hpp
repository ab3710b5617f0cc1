// Examples by number. What a step trains on is a function of the seed and the step, so there is no reader
// state to save, and every process can fetch its own part of a batch.
#pragma once

#include <bit>
#include <cstdint>
#include <functional>

#include <switchyard/core/random.hpp>
#include <switchyard/models/batch.hpp>

namespace switchyard {

struct Dataset {
  Index size = 0;
  /// Adds one example to `batch`. Anything random about it must be drawn from `noise`.
  std::function<void(Index example, RandomStream noise, Batch& batch)> add{};
  /// Changes whenever the examples do, so that a run is not resumed on other data.
  std::uint64_t fingerprint = 0;
};

struct DataSplit {
  Dataset training{};
  Dataset heldout{};  ///< May be empty.
};

/// Where position `i` goes in a random order of `size` things, without a table: a Feistel network permutes
/// the next power of four, and is applied again until it lands below `size`.
inline Index shuffled(Index i, Index size, RandomStream order) {
  const int half_bits = (static_cast<int>(std::bit_width(static_cast<std::uint64_t>(size))) + 1) / 2;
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

/// Holds out evenly spaced examples: one in twenty, but at least one and not much over `most`.
inline DataSplit hold_out(const Dataset& all, Index most = 1024) {
  require(all.size >= 2, "data",
          "it is too short: training needs 2 examples, so that one can be held out, and this makes ",
          all.size);
  require_positive(most, "hold_out", "the number to hold out");
  const Index period = std::min(all.size, std::max<Index>(20, all.size / most));
  const Index held = all.size / period;
  const auto subset = [&](Index size, auto place) {
    return Dataset{
        size,
        [add = all.add, place](Index i, RandomStream noise, Batch& batch) { add(place(i), noise, batch); },
        RandomStream(all.fingerprint).bits(size)};
  };
  return {subset(all.size - held, [=](Index i) { return i + i / (period - 1); }),
          subset(held, [=](Index i) { return (i + 1) * period - 1; })};
}

}  // namespace switchyard
