// The routing plan: which expert serves each token, and in which slot. Capacity, top-k, priority and
// rerouting differ here and nowhere else.
#pragma once

#include <algorithm>
#include <span>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/core/context.hpp>
#include <switchyard/core/token_layout.hpp>
#include <switchyard/routing/options.hpp>

namespace switchyard {

/// A token has `top_k` choices, best first. Choice number `row · top_k + rank` indexes the lists below.
struct RoutingPlan {
  static constexpr Index none = -1;

  Index top_k = 1;
  List<Index> wanted;  ///< [choices] The expert asked for, before any drop or rerouting. None for padding.
  List<Index> expert;  ///< [choices] The expert reached. None for a dropped choice and for padding.
  List<Index> slot;    ///< [choices] Its row among the dispatched rows, or none.

  List<Index> offsets;         ///< [experts + 1] Expert e computes slots offsets[e] to offsets[e + 1].
  List<Index> choice_in_slot;  ///< [slots] None for an empty slot, which only the fixed-shape form has.
  List<Index> load;            ///< [experts] Choices served.

  Index capacity = 0;    ///< C, for the largest group.
  double all_slots = 0;  ///< experts · C, summed over the groups.

  [[nodiscard]] Index rows() const { return expert.size() / top_k; }
  [[nodiscard]] Index experts() const { return load.size(); }
  [[nodiscard]] Index slots() const { return choice_in_slot.size(); }
  /// A bound on slots() that does not move with the router's choices.
  [[nodiscard]] Index most_slots() const { return std::max(slots(), expert.size()); }
};

namespace detail {

/// The best expert that ranks below `previous`, or the best of all after none. Ties go to the lowest index.
/// Ranking reads the logits, which stay distinct where probabilities underflow.
template <class Real>
Index next_choice(const Real* logits, Index experts, Index previous) {
  Index best = RoutingPlan::none;
  for (Index e = 0; e < experts; ++e) {
    const bool is_below = previous == RoutingPlan::none || logits[e] < logits[previous] ||
                          (logits[e] == logits[previous] && e > previous);
    if (is_below && (best == RoutingPlan::none || logits[e] > logits[best])) best = e;
  }
  return best;
}

/// Hands out the slots of one group after another.
template <class Real>
class SlotFiller {
 public:
  SlotFiller(In<Real> logits, In<Real> probabilities, const RoutingOptions& options, ProcessGroup& members,
             RoutingPlan& plan, Scratch& scratch)
      : logits_(logits),
        probabilities_(probabilities),
        options_(options),
        members_(members),
        plan_(plan),
        queue_(scratch.array<Index>(logits.rows)),
        asking_(scratch.array<Index>(plan.wanted.size())),
        taken_(scratch.array<Index>(logits.cols), static_cast<std::size_t>(logits.cols)),
        demand_(scratch.array<Index>(logits.cols), taken_.size()),
        place_(scratch.array<Index>(logits.cols), taken_.size()) {
    std::copy(plan.wanted.begin(), plan.wanted.end(), asking_);
  }

  /// Returns the group's C.
  Index fill(Range rows, const TokenLayout& layout, const Capacity& capacity) {
    const Index waiting = queue_up(rows, layout);
    const Index room = capacity.per_expert(members_.total(waiting), logits_.cols, options_.top_k);
    std::fill(taken_.begin(), taken_.end(), 0);
    if (options_.filling != Filling::causal) {
      fill_round_by_round(waiting, room);
    } else if (rounds() == 0) {
      offer(waiting, {0, options_.top_k}, room);
    } else {
      reroute_token_by_token(waiting, room);
    }
    return room;
  }

 private:
  [[nodiscard]] Index rounds() const { return std::min(options_.reroute_rounds, logits_.cols - 1); }

  Index queue_up(Range rows, const TokenLayout& layout) {
    Index waiting = 0;
    for (Index row = rows.begin; row < rows.end; ++row) {
      if (layout.is_real(row)) queue_[waiting++] = row;
    }
    if (options_.priority == Priority::probability) {
      const auto top = [&](Index row) { return probabilities_(row, plan_.wanted[row * options_.top_k]); };
      std::sort(queue_, queue_ + waiting,
                [&](Index a, Index b) { return top(a) != top(b) ? top(a) > top(b) : a < b; });
    }
    return waiting;
  }

  void fill_round_by_round(Index waiting, Index room) {
    for (Index rank = 0; rank < options_.top_k; ++rank) offer(waiting, {rank, rank + 1}, room);
    for (Index round = 0; round < rounds(); ++round) {
      waiting = move_on(waiting);
      offer(waiting, {0, 1}, room);
    }
  }

  /// One round: each waiting token in turn asks for its choices of these ranks. Earlier members of the batch
  /// stand earlier in each expert's line.
  void offer(Index waiting, Range ranks, Index room) {
    const auto for_each_choice = [&](const auto& body) {
      for (Index i = 0; i < waiting; ++i) {
        for (Index rank = ranks.begin; rank < ranks.end; ++rank) body(queue_[i] * options_.top_k + rank);
      }
    };
    std::fill(demand_.begin(), demand_.end(), 0);
    for_each_choice([&](Index choice) { ++demand_.data()[asking_[choice]]; });
    std::copy(demand_.begin(), demand_.end(), place_.begin());
    members_.sum_before(place_);
    members_.sum(demand_);
    for_each_choice([&](Index choice) {
      const Index expert = asking_[choice];
      if (taken_.data()[expert] + place_.data()[expert]++ < room) serve(choice, expert);
    });
    for (std::size_t e = 0; e < taken_.size(); ++e) taken_[e] += demand_[e];
  }

  /// Keeps the unplaced tokens in the queue, now asking for their next choice. Each has one choice.
  Index move_on(Index waiting) {
    Index kept = 0;
    for (Index i = 0; i < waiting; ++i) {
      const Index row = queue_[i];
      if (plan_.expert[row] != RoutingPlan::none) continue;
      asking_[row] = next_choice(logits_.row(row), logits_.cols, asking_[row]);
      queue_[kept++] = row;
    }
    return kept;
  }

  /// Where a token ends up depends on where all earlier ones did, so the members of a batch take turns.
  void reroute_token_by_token(Index waiting, Index room) {
    for (Index turn = 0; turn < members_.size(); ++turn) {
      if (turn == members_.rank()) {
        for (Index i = 0; i < waiting; ++i) take_best_free_slot(queue_[i], room);
      } else {
        std::fill(taken_.begin(), taken_.end(), 0);
      }
      members_.sum(taken_);  // hands this turn's counts to all
    }
  }

  void take_best_free_slot(Index row, Index room) {
    Index expert = plan_.wanted[row];
    for (Index round = 0; round < rounds() && taken_.data()[expert] == room; ++round)
      expert = next_choice(logits_.row(row), logits_.cols, expert);
    if (taken_.data()[expert] == room) return;
    ++taken_.data()[expert];
    serve(row, expert);
  }

  void serve(Index choice, Index expert) {
    plan_.expert[choice] = expert;
    ++plan_.load[expert];
  }

  MatrixView<const Real> logits_;
  MatrixView<const Real> probabilities_;
  const RoutingOptions& options_;
  ProcessGroup& members_;
  RoutingPlan& plan_;
  Index* queue_;             // rows, in filling order
  Index* asking_;            // [choices] the expert that each asks next
  std::span<Index> taken_;   // requests to each expert in earlier rounds
  std::span<Index> demand_;  // and in this one
  std::span<Index> place_;   // the next place in this round's line
};

/// Sorts the served choices by expert, in token order. Each expert gets at least `least_slots` rows.
inline void lay_out_slots(RoutingPlan& plan, Index least_slots, Scratch& scratch) {
  checked_product(least_slots, plan.experts());
  auto* next = scratch.array<Index>(plan.experts());
  plan.offsets.reset(plan.experts() + 1);
  for (Index e = 0; e < plan.experts(); ++e) {
    next[e] = plan.offsets[e];
    plan.offsets[e + 1] = plan.offsets[e] + std::max(plan.load[e], least_slots);
  }
  plan.choice_in_slot.reserve(plan.expert.size());
  plan.choice_in_slot.reset(plan.offsets.back(), RoutingPlan::none);
  plan.slot.reset(plan.expert.size(), RoutingPlan::none);
  for (Index choice = 0; choice < plan.expert.size(); ++choice) {
    if (plan.expert[choice] == RoutingPlan::none) continue;
    plan.slot[choice] = next[plan.expert[choice]]++;
    plan.choice_in_slot[plan.slot[choice]] = choice;
  }
}

}  // namespace detail

/// Plans one call from finite `logits` and their softmax, both [rows, experts].
template <class Real>
void plan_routing(In<Real> logits, In<Real> probabilities, const TokenLayout& layout,
                  const RoutingOptions& options, const Mode& mode, RoutingPlan& plan, Context& context) {
  const Index experts = logits.cols;
  const Index top_k = options.top_k;
  options.validate(experts);
  require_shape(logits.shape(), {layout.rows(), experts}, "plan_routing", "logits");
  require_shape(probabilities.shape(), logits.shape(), "plan_routing", "probabilities");
  const bool by_sequence = options.group == Group::sequence;
  ProcessGroup alone;
  ProcessGroup& members = by_sequence ? alone : context.group();
  require(options.priority == Priority::position || members.size() == 1, "plan_routing",
          "priority by probability cannot order a batch that is split among processes: group by sequence");
  require(!options.fixed_shape || members.size() == 1, "plan_routing",
          "the fixed-shape form cannot share a batch's slots among processes: group by sequence");

  plan.top_k = top_k;
  plan.wanted.reset(checked_product(logits.rows, top_k), RoutingPlan::none);
  plan.expert.reset(plan.wanted.size(), RoutingPlan::none);
  plan.load.reset(experts);
  context.for_each_row(logits.rows, 4 * experts * top_k, [&](Index row) {
    Index choice = RoutingPlan::none;
    for (Index rank = 0; rank < top_k && layout.is_real(row); ++rank) {
      choice = plan.wanted[row * top_k + rank] = detail::next_choice(logits.row(row), experts, choice);
    }
  });

  Scratch scratch = context.scratch();
  detail::SlotFiller<Real> filler(logits, probabilities, options, members, plan, scratch);
  const Capacity capacity = options.capacity_in(mode);
  plan.capacity = 0;
  double slots_per_expert = 0;
  for (Index group = 0; group < (by_sequence ? layout.sequences() : 1); ++group) {
    const Index room =
        filler.fill(by_sequence ? layout.rows_of(group) : Range{0, layout.rows()}, layout, capacity);
    plan.capacity = std::max(plan.capacity, room);
    slots_per_expert += static_cast<double>(room);
  }
  plan.all_slots = slots_per_expert * static_cast<double>(experts);
  constexpr double most_fixed_slots = 0x1p28;
  require(!options.fixed_shape || plan.all_slots < most_fixed_slots, "plan_routing",
          "the fixed-shape form would compute ", plan.all_slots, " slots: lower the capacity");
  detail::lay_out_slots(plan, options.fixed_shape ? static_cast<Index>(slots_per_expert) : 0, scratch);
}

}  // namespace switchyard
