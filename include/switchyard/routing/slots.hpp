// Routing's third step: the experts' slots go to the choices that ask for them. Capacity, priority, causal
// filling and rerouting differ here and nowhere else.
#pragma once

#include <algorithm>
#include <span>

#include <switchyard/routing/options.hpp>
#include <switchyard/routing/select.hpp>

namespace switchyard {

/// A token has `top_k` choices, best first. Choice number `row · top_k + rank` indexes the lists of choices.
struct SlotAssignment {
  Index top_k = 1;
  List<Index> wanted;    ///< [choices] The expert asked for, before any drop or rerouting.
  List<Index> expert;    ///< [choices] The expert reached, or no_expert.
  List<Index> load;      ///< [experts] Choices served.
  Index capacity = 0;    ///< C, for the largest group.
  double all_slots = 0;  ///< experts · C, summed over the groups.
};

namespace detail {

/// Hands out the slots of one group after another.
template <class Real>
class SlotFiller {
 public:
  SlotFiller(In<Real> logits, In<Real> probabilities, const RoutingOptions& options, ProcessGroup& members,
             SlotAssignment& assignment, Scratch& scratch)
      : logits_(logits),
        probabilities_(probabilities),
        options_(options),
        members_(members),
        assignment_(assignment),
        queue_(scratch.array<Index>(logits.rows)),
        asking_(scratch.array<Index>(assignment.wanted.size())),
        taken_(scratch.array<Index>(logits.cols), static_cast<std::size_t>(logits.cols)),
        demand_(scratch.array<Index>(logits.cols), taken_.size()),
        place_(scratch.array<Index>(logits.cols), taken_.size()) {
    std::copy(assignment.wanted.begin(), assignment.wanted.end(), asking_);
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
      const auto top = [&](Index row) {
        return probabilities_(row, assignment_.wanted[row * options_.top_k]);
      };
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
      if (assignment_.expert[row] != no_expert) continue;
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
    Index expert = assignment_.wanted[row];
    for (Index round = 0; round < rounds() && taken_.data()[expert] == room; ++round)
      expert = next_choice(logits_.row(row), logits_.cols, expert);
    if (taken_.data()[expert] == room) return;
    ++taken_.data()[expert];
    serve(row, expert);
  }

  void serve(Index choice, Index expert) {
    assignment_.expert[choice] = expert;
    ++assignment_.load[expert];
  }

  MatrixView<const Real> logits_;
  MatrixView<const Real> probabilities_;
  const RoutingOptions& options_;
  ProcessGroup& members_;
  SlotAssignment& assignment_;
  Index* queue_;             // rows, in filling order
  Index* asking_;            // [choices] the expert that each asks next
  std::span<Index> taken_;   // requests to each expert in earlier rounds
  std::span<Index> demand_;  // and in this one
  std::span<Index> place_;   // the next place in this round's line
};

}  // namespace detail

/// Completes an assignment that has `top_k` and `wanted`.
template <class Real>
void assign_slots(In<Real> logits, In<Real> probabilities, const TokenLayout& layout,
                  const RoutingOptions& options, const Capacity& capacity, SlotAssignment& assignment,
                  Context& context) {
  const bool by_sequence = options.group == Group::sequence;
  ProcessGroup alone;
  ProcessGroup& members = by_sequence ? alone : context.group();
  require(options.priority == Priority::position || members.size() == 1, "plan_routing",
          "priority by probability cannot order a batch that is split among processes: group by sequence");
  require(!options.fixed_shape || members.size() == 1, "plan_routing",
          "the fixed-shape form cannot share a batch's slots among processes: group by sequence");
  assignment.expert.reset(assignment.wanted.size(), no_expert);
  assignment.load.reset(logits.cols);
  assignment.capacity = 0;
  assignment.all_slots = 0;
  Scratch scratch = context.scratch();
  detail::SlotFiller<Real> filler(logits, probabilities, options, members, assignment, scratch);
  for (Index group = 0; group < (by_sequence ? layout.sequences() : 1); ++group) {
    const Index room =
        filler.fill(by_sequence ? layout.rows_of(group) : Range{0, layout.rows()}, layout, capacity);
    assignment.capacity = std::max(assignment.capacity, room);
    assignment.all_slots += static_cast<double>(room) * static_cast<double>(logits.cols);
  }
}

}  // namespace switchyard
