// What one call's routing came to: loads, drops and the router's two losses.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/core/context.hpp>
#include <switchyard/core/matrix.hpp>
#include <switchyard/kernels/rows/sums.hpp>
#include <switchyard/routing/plan.hpp>
#include <switchyard/routing/router.hpp>

namespace switchyard {

/// Sums over real tokens, so that the statistics of several calls to one layer add up with +=.
struct RoutingStatistics {
  Index tokens = 0;
  Index choices = 0;         ///< tokens · top_k
  Index capacity = 0;        ///< C, for the largest group.
  double slots = 0;          ///< What the fixed-shape form computes: experts · C, summed over groups.
  List<Index> demand;        ///< [experts] Tokens whose first choice it is, before any drop.
  List<Index> load;          ///< [experts] Choices that it served.
  List<double> probability;  ///< [experts] Σ p
  double entropy = 0;        ///< Σ of each token's −Σ p ln p
  double logsumexp_squared = 0;
  List<Index> requests;  ///< [experts] All k choices that asked for it, before any drop.

  [[nodiscard]] Index served() const { return std::accumulate(load.begin(), load.end(), Index{0}); }
  [[nodiscard]] Index dropped() const { return choices - served(); }
  [[nodiscard]] double dropped_share() const { return ratio(dropped(), choices); }
  /// The share of slots that hold a token.
  [[nodiscard]] double slot_use() const { return ratio(served(), slots); }
  /// What the fixed-shape form costs, where a dense network costs 1.
  [[nodiscard]] double slots_per_token() const { return ratio(slots, tokens); }

  /// The busiest expert's requests over an even share: the factor that would drop nothing, were the tokens
  /// one group.
  [[nodiscard]] double busiest() const {
    return requests.empty()
               ? 0
               : ratio(*std::max_element(requests.begin(), requests.end()) * requests.size(), choices);
  }

  /// How unsure the router is of a token, on average: from 0 to ln(experts) nats.
  [[nodiscard]] double router_entropy() const { return ratio(entropy, tokens); }
  /// How evenly first choices spread: from 0, when one expert gets them all, to ln(experts) nats.
  [[nodiscard]] double load_entropy() const {
    double sum = 0;
    for (const Index count : demand)
      sum -= count == 0 ? 0 : ratio(count, tokens) * std::log(ratio(count, tokens));
    return sum;
  }

  /// N · Σ f_i P_i, unweighted: 1 for even routing, and 0 for no tokens.
  [[nodiscard]] double balance_loss() const {
    double sum = 0;
    for (Index e = 0; e < demand.size(); ++e) sum += ratio(demand[e], tokens) * ratio(probability[e], tokens);
    return static_cast<double>(demand.size()) * sum;
  }
  /// The mean of logsumexp(h)², unweighted.
  [[nodiscard]] double z_loss() const { return ratio(logsumexp_squared, tokens); }

  RoutingStatistics& operator+=(const RoutingStatistics& other) {
    if (load.empty()) return *this = other;
    require(load.size() == other.load.size(), "RoutingStatistics", "cannot add statistics of ",
            other.load.size(), " experts to those of ", load.size());
    tokens += other.tokens;
    choices += other.choices;
    capacity = std::max(capacity, other.capacity);
    slots += other.slots;
    entropy += other.entropy;
    logsumexp_squared += other.logsumexp_squared;
    for (Index e = 0; e < load.size(); ++e) {
      demand[e] += other.demand[e];
      requests[e] += other.requests[e];
      load[e] += other.load[e];
      probability[e] += other.probability[e];
    }
    return *this;
  }

 private:
  static double ratio(auto part, auto whole) {
    return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
  }
};

namespace detail {

/// −Σ p ln p. Under a softmax, ln p = h − logsumexp(h).
template <class Real>
double entropy_of(const RouterPass<Real>& router, Index row, InstructionSet isa) {
  const Real* p = router.probabilities.row(row);
  const Index experts = router.logits.cols();
  if (router.scoring == Scoring::softmax)
    return std::max(
        0.0, double{router.logsumexp[row]} - kernels::dot_rows(isa, p, router.logits.row(row), experts));
  double sum = 0;
  for (Index e = 0; e < experts; ++e) sum -= p[e] > 0 ? p[e] * std::log(p[e]) : 0;
  return sum;
}

inline Index largest_among(ProcessGroup& members, Index value, Context& context) {
  Scratch scratch = context.scratch();
  const std::span all(scratch.array<Index>(members.size()), static_cast<std::size_t>(members.size()));
  std::fill(all.begin(), all.end(), 0);
  all.data()[members.rank()] = value;
  members.sum(all);
  return *std::max_element(all.begin(), all.end());
}

}  // namespace detail

/// The statistics of one call, over the whole batch where other members hold part of it.
template <class Real>
void measure_routing(const RouterPass<Real>& router, const RoutingPlan& plan, Group group,
                     RoutingStatistics& out, Context& context) {
  const Index experts = plan.experts();
  require_shape(router.probabilities.shape(), {plan.rows(), experts}, "measure_routing", "probabilities");
  out.demand.reset(experts);
  out.requests.reset(experts);
  out.probability.reset(experts);
  out.load = plan.load;
  std::array<double, 3> sums{0, 0, plan.all_slots};
  auto& [entropy, logsumexp_squared, own_slots] = sums;
  for (Index row = 0; row < plan.rows(); ++row) {
    const Index first_choice = plan.wanted[row * plan.top_k];
    if (first_choice == RoutingPlan::none) continue;
    const Real* p = router.probabilities.row(row);
    const auto logsumexp = static_cast<double>(router.logsumexp[row]);
    ++out.demand[first_choice];
    for (Index rank = 0; rank < plan.top_k; ++rank) ++out.requests[plan.wanted[row * plan.top_k + rank]];
    kernels::add_row(context.isa(), p, out.probability.data(), experts);
    entropy += detail::entropy_of(router, row, context.isa());
    logsumexp_squared += logsumexp * logsumexp;
  }
  ProcessGroup& members = context.group();
  members.sum(std::span<Index>(out.demand));
  members.sum(std::span<Index>(out.requests));
  members.sum(std::span<Index>(out.load));
  members.sum(std::span<double>(out.probability));
  members.sum(std::span<double>(sums));
  out.tokens = std::accumulate(out.demand.begin(), out.demand.end(), Index{0});
  out.choices = out.tokens * plan.top_k;
  out.capacity =
      group == Group::batch ? plan.capacity : detail::largest_among(members, plan.capacity, context);
  out.slots = group == Group::batch ? plan.all_slots : own_slots;  // members share a batch's slots
  out.entropy = entropy;
  out.logsumexp_squared = logsumexp_squared;
}

}  // namespace switchyard
