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

  /// The share of all choices that ask for the busiest expert.
  [[nodiscard]] double busiest_share() const { return ratio(most_requests(), choices); }
  /// That over an even share: the factor that would drop nothing, were the tokens one group.
  [[nodiscard]] double busiest() const { return ratio(most_requests() * requests.size(), choices); }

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
  [[nodiscard]] Index most_requests() const { return requests.empty() ? 0 : std::ranges::max(requests); }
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
  std::ranges::fill(all, 0);
  all.data()[members.rank()] = value;
  members.sum(all);
  return std::ranges::max(all);
}

/// Adds the tokens that `router` has scored. Those from row 0 on start the sums anew.
template <class Real>
void measure_scores(const RouterPass<Real>& router, const Shortlists& lists, RoutingStatistics& out,
                    InstructionSet isa) {
  if (router.first_row == 0) {
    out.probability.reset(lists.width);
    out.entropy = out.logsumexp_squared = 0;
  }
  kernels::add_rows<Real>(isa, router.probabilities.view(), out.probability.data());  // padding has zeros
  for (Index i = 0; i < router.logits.rows(); ++i) {
    if (lists.expert(router.first_row + i, 0) == no_expert) continue;
    const auto logsumexp = static_cast<double>(router.logsumexp[i]);
    out.entropy += entropy_of(router, i, isa);
    out.logsumexp_squared += logsumexp * logsumexp;
  }
}

/// Completes statistics that have all scores, and sums them over the members of the batch.
inline void measure_choices(const RoutingPlan& plan, Group group, RoutingStatistics& out, Context& context) {
  out.demand.reset(plan.experts());
  out.requests.reset(plan.experts());
  out.load = plan.load;
  for (Index first = 0; first < plan.wanted.size(); first += plan.top_k) {
    if (plan.wanted[first] == RoutingPlan::none) continue;
    ++out.demand[plan.wanted[first]];
    for (Index rank = 0; rank < plan.top_k; ++rank) ++out.requests[plan.wanted[first + rank]];
  }
  std::array<double, 3> sums{out.entropy, out.logsumexp_squared, plan.all_slots};
  auto& [entropy, logsumexp_squared, own_slots] = sums;
  ProcessGroup& members = context.group();
  members.sum(std::span<Index>(out.demand));
  members.sum(std::span<Index>(out.requests));
  members.sum(std::span<Index>(out.load));
  members.sum(std::span<double>(out.probability));
  members.sum(std::span<double>(sums));
  out.tokens = std::accumulate(out.demand.begin(), out.demand.end(), Index{0});
  out.choices = out.tokens * plan.top_k;
  out.capacity = group == Group::batch ? plan.capacity : largest_among(members, plan.capacity, context);
  out.slots = group == Group::batch ? plan.all_slots : own_slots;  // members share a batch's slots
  out.entropy = entropy;
  out.logsumexp_squared = logsumexp_squared;
}

}  // namespace detail

/// The statistics of one call, over the whole batch where other members hold part of it.
template <class Real>
void measure_routing(const RouterPass<Real>& router, const RoutingPlan& plan, Group group,
                     RoutingStatistics& out, Context& context) {
  require_shape(router.probabilities.shape(), {plan.rows(), plan.experts()}, "measure_routing",
                "probabilities");
  detail::measure_scores(router, plan.shortlists, out, context.isa());
  detail::measure_choices(plan, group, out, context);
}

}  // namespace switchyard
