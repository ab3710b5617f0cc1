// Sets some examples aside, to measure the loss on what training has not seen.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <unordered_set>
#include <utility>

#include <switchyard/training/data/dataset.hpp>

namespace switchyard {

/// hold_out() takes one example in this many, from data that is not large.
inline constexpr Index heldout_period = 20;

namespace detail {

/// Example i is `example(i)` of `all`.
inline Dataset subset(const Dataset& all, Index size, RandomStream fingerprint, const auto& example) {
  const auto add = [add = all.add, example](Index i, RandomStream noise, Batch& batch) {
    add(example(i), noise, batch);
  };
  return {size, add, fingerprint.bits(size)};
}

/// Holds out example `place(b)` of each block b of `period` examples. Those behind the last block all train.
inline DataSplit split_in_blocks(const Dataset& all, Index period, RandomStream fingerprint,
                                 const auto& place) {
  const Index held = all.size / period;
  const auto trained = [=](Index i) {
    const Index block = i / (period - 1);
    return i + block + (block < held && i % (period - 1) >= place(block) ? 1 : 0);
  };
  return {subset(all, all.size - held, fingerprint, trained),
          subset(all, held, fingerprint, [=](Index block) { return block * period + place(block); })};
}

inline Index period_for(Index size, Index most) {
  return std::min(size, std::max(heldout_period, size / most));
}
inline Index drawn_place(Index period, Index block) {
  return RandomStream(0).at("held out").below(period, block);
}

/// The examples that repeat no earlier one.
inline List<Index> originals_of(const Dataset& all) {
  std::unordered_set<std::uint64_t> seen;
  List<Index> originals;
  for (Index i = 0; i < std::min(all.size, all.digests.size()); ++i) {
    if (seen.insert(all.digests[i]).second) originals.push_back(i);
  }
  return originals;
}

/// Holds out some of the `originals`, and trains on no copy of those.
inline DataSplit split_with_copies(const Dataset& all, const List<Index>& originals, Index most) {
  const Index period = period_for(originals.size(), most);
  const auto held = std::make_shared<List<Index>>();
  const auto trained = std::make_shared<List<Index>>();
  std::unordered_set<std::uint64_t> held_digests;
  for (Index block = 0; block < originals.size() / period; ++block) {
    held->push_back(originals[block * period + drawn_place(period, block)]);
    held_digests.insert(all.digests[held->back()]);
  }
  for (Index i = 0; i < all.size; ++i) {
    if (i >= all.digests.size() || !held_digests.contains(all.digests[i])) trained->push_back(i);
  }
  const RandomStream fingerprint = RandomStream(all.fingerprint).at("copies together");
  return {subset(all, trained->size(), fingerprint, [trained](Index i) { return (*trained)[i]; }),
          subset(all, held->size(), fingerprint, [held](Index i) { return (*held)[i]; })};
}

}  // namespace detail

/// Holds out one example in twenty, but at least one and not much over `most`. Each stretch of the data gives
/// one, from a place that is drawn at random: a fixed place would always hit the same class where data
/// cycles. Copies of an example count as one, unless there are then fewer than twenty, and none can be
/// spared.
inline DataSplit hold_out(const Dataset& all, Index most = 1024) {
  require(all.size >= 2, "data",
          "it is too short: training needs 2 examples, so that one can be held out, and this makes ",
          all.size);
  require_positive(most, "hold_out", "the number to hold out");
  const Index period = detail::period_for(all.size, most);
  const RandomStream fingerprint(all.fingerprint);
  DataSplit split = detail::split_in_blocks(all, period, fingerprint, [period](Index) { return period - 1; });
  split.heldout.evaluation_order = EvaluationOrder::equal_steps;
  const auto supersede_with = [&](DataSplit newer) {
    newer.heldout.evaluation_order = EvaluationOrder::mixed;
    newer.earlier = std::make_shared<const DataSplit>(std::move(split));
    split = std::move(newer);
  };
  supersede_with(detail::split_in_blocks(all, period, fingerprint.at("drawn"), [period](Index block) {
    return detail::drawn_place(period, block);
  }));
  const List<Index> originals = detail::originals_of(all);
  if (originals.size() >= heldout_period && originals.size() < all.size)
    supersede_with(detail::split_with_copies(all, originals, most));
  return split;
}

}  // namespace switchyard
