// What one layer's tokens asked of its experts, group by group. Without rerouting, that alone gives the drops
// at any capacity: each expert serves C of its requests, whichever they are.
#pragma once

#include <algorithm>
#include <functional>

#include <switchyard/core/distributed/partition.hpp>
#include <switchyard/routing/statistics.hpp>

namespace switchyard {

/// A layer's loads and drops at a capacity.
using StatisticsAt = std::function<RoutingStatistics(const Capacity&)>;

class Demand {
 public:
  /// Tokens that compete for one set of slots, with the requests [experts] of all their choices.
  void add_group(Index tokens, List<Index> requests) {
    if (tokens > 0) groups_.push_back({tokens, std::move(requests)});
  }

  /// Only the counts of the result are set.
  RoutingStatistics operator()(const Capacity& capacity) const {
    RoutingStatistics all;
    for (const auto& [tokens, requests] : groups_) {
      const Index experts = requests.size();
      const Index choices = std::accumulate(requests.begin(), requests.end(), Index{0});
      const Index room = capacity.per_expert(tokens, experts, choices / tokens);
      all.tokens += tokens;
      all.choices += choices;
      all.capacity = std::max(all.capacity, room);
      all.slots += as_double(room) * as_double(experts);
      all.requests.resize(experts);
      all.load.resize(experts);
      for (Index e = 0; e < experts; ++e) {
        all.requests[e] += requests[e];
        all.load[e] += std::min(requests[e], room);
      }
    }
    return all;
  }

 private:
  List<std::pair<Index, List<Index>>> groups_;
};

/// The counts of layers that may differ in their number of experts. Its `load` is that of all experts
/// together.
inline RoutingStatistics pooled_at(const Capacity& capacity, std::span<const StatisticsAt> layers) {
  RoutingStatistics all;
  all.load = {0};
  for (const StatisticsAt& layer : layers) {
    const RoutingStatistics own = layer(capacity);
    all.tokens += own.tokens;
    all.choices += own.choices;
    all.capacity = std::max(all.capacity, own.capacity);
    all.slots += own.slots;
    all.load[0] += own.served();
  }
  return all;
}

inline Capacity in_hundredths(Index count, Library like = Library::megatron) {
  return factor(as_double(count) / 100).like(like);
}

/// The smallest factor, in hundredths, with which these layers together drop at most `share` of their
/// choices.
inline Capacity smallest_factor(std::span<const StatisticsAt> layers, double share,
                                Library like = Library::megatron) {
  require_fraction(share, "smallest_factor", "the share of drops");
  const auto is_enough = [&](Index count) {
    return pooled_at(in_hundredths(count, like), layers).dropped_share() <= share;
  };
  // More slots never serve fewer tokens, and at a factor of `experts` each expert has room for all.
  Index too_small = 0;
  Index enough = 128;
  while (!is_enough(enough)) too_small = std::exchange(enough, 2 * enough);
  while (enough - too_small > 1) {
    const Index middle = (too_small + enough) / 2;
    (is_enough(middle) ? enough : too_small) = middle;
  }
  return in_hundredths(enough, like);
}

/// A factor for each layer, with no more slots in all than `even` gives them, and as few drops as can be.
/// Each twentieth of a factor goes to the layer where it serves the most choices for its slots.
inline List<Capacity> spread_slots(std::span<const StatisticsAt> layers, const Capacity& even) {
  constexpr Index step = 5;
  struct Bid {
    Index hundredths = step;
    RoutingStatistics now{};
    Index further = 0;  ///< The next factor that gives more slots.
    RoutingStatistics then{};

    [[nodiscard]] double cost() const { return then.slots - now.slots; }
    [[nodiscard]] double worth() const { return as_double(then.served() - now.served()) / cost(); }
  };
  const auto bid_from = [&](const StatisticsAt& layer, Index hundredths) {
    Bid bid{hundredths, layer(in_hundredths(hundredths, even.library())), hundredths};
    for (bid.then = bid.now; bid.cost() == 0 && bid.now.dropped() > 0;)
      bid.then = layer(in_hundredths(bid.further += step, even.library()));
    return bid;
  };
  double spare = pooled_at(even, layers).slots;
  List<Bid> bids;
  for (const StatisticsAt& layer : layers) spare -= bids.emplace_back(bid_from(layer, step)).now.slots;
  if (spare < 0) return List<Capacity>(bids.size(), even);  // NOLINT(modernize-return-braced-init-list)
  while (true) {
    Bid* best = nullptr;
    for (Bid& bid : bids) {
      if (bid.cost() > 0 && bid.cost() <= spare && (best == nullptr || bid.worth() > best->worth()))
        best = &bid;
    }
    if (best == nullptr) break;
    spare -= best->cost();
    *best = bid_from(layers.data()[best - bids.data()], best->further);
  }
  List<Capacity> factors;
  for (const Bid& bid : bids) factors.push_back(in_hundredths(bid.hundredths, even.library()));
  return factors;
}

/// The requests to the busiest of `ranks` that own equal runs of the experts. A call waits for that rank.
inline Index busiest_rank_requests(const List<Index>& requests, Index ranks) {
  require(ranks >= 1 && ranks <= requests.size(), "expert parallelism", "the ranks must be from 1 to the ",
          requests.size(), " experts, got ", ranks);
  Index most = 0;
  for (Index rank = 0; rank < ranks; ++rank) {
    const Range own = Part{rank, ranks}.of(requests.size());
    most =
        std::max(most, std::accumulate(requests.begin() + own.begin, requests.begin() + own.end, Index{0}));
  }
  return most;
}

}  // namespace switchyard
