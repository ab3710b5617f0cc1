// Routing's third step: the experts' slots go to the choices that ask for them. Capacity, priority, causal
// filling and rerouting differ here and nowhere else.
#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include <switchyard/routing/options.hpp>
#include <switchyard/routing/select.hpp>

namespace switchyard {

/// A token has `top_k` choices, best first. Choice number `row · top_k + rank` indexes the lists of choices.
struct SlotAssignment {
  Index top_k = 1;
  Shortlists shortlists;
  List<Index> wanted;    ///< [choices] The expert asked for, before any drop or rerouting.
  List<Index> expert;    ///< [choices] The expert reached, or no_expert.
  List<Index> load;      ///< [experts] Choices served.
  Index capacity = 0;    ///< C, for the largest group.
  double all_slots = 0;  ///< experts · C, summed over the groups.

  /// Leaves the choices of these rows unserved. No other choice gets their slots.
  void withdraw(Range rows) {
    for (Index choice = rows.begin * top_k; choice < rows.end * top_k; ++choice) {
      if (expert[choice] != no_expert) --load[std::exchange(expert[choice], no_expert)];
    }
  }
};

namespace detail {

/// Hands out the slots of one group after another.
template <class Real>
class SlotFiller {
 public:
  SlotFiller(const RoutingOptions& options, ProcessGroup& members, SlotAssignment& assignment,
             Context& context, Scratch& scratch)
      : lists_(assignment.shortlists),
        options_(options),
        members_(members),
        assignment_(assignment),
        context_(context),
        queue_(scratch.array<Index>(lists_.shape().rows)),
        taken_(scratch.array<Index>(lists_.width), static_cast<std::size_t>(lists_.width)),
        demand_(scratch.array<Index>(lists_.width), taken_.size()),
        place_(scratch.array<Index>(lists_.width), taken_.size()) {}

  /// Returns the group's C.
  Index fill(Range rows, const TokenLayout& layout, const Capacity& capacity) {
    const Index waiting = queue_up(rows, layout);
    const Index room = capacity.per_expert(members_.total(waiting), lists_.width, options_.top_k);
    std::ranges::fill(taken_, 0);
    round_ = 0;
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
  [[nodiscard]] Index rounds() const { return lists_.length - options_.top_k; }

  [[nodiscard]] Index asked_by(Index choice) const {
    return round_ == 0 ? assignment_.wanted[choice] : lists_.expert(choice, round_);
  }

  Index queue_up(Range rows, const TokenLayout& layout) {
    Index waiting = 0;
    for (Index row = rows.begin; row < rows.end; ++row) {
      if (layout.is_real(row)) queue_[waiting++] = row;
    }
    return waiting;
  }

  void fill_round_by_round(Index waiting, Index room) {
    const Index at_once = options_.priority == Priority::gate ? options_.top_k : 1;
    for (Index rank = 0; rank < options_.top_k; rank += at_once) offer(waiting, {rank, rank + at_once}, room);
    for (round_ = 1; round_ <= rounds(); ++round_) {
      waiting = still_waiting(waiting);
      offer(waiting, {0, 1}, room);
    }
  }

  /// One round: each waiting token asks for its choices of these ranks.
  void offer(Index waiting, Range ranks, Index room) {
    options_.priority == Priority::position ? serve_in_order(waiting, ranks, room)
                                            : serve_by_claim(waiting, ranks, room);
  }

  /// Earlier members of the batch stand earlier in each expert's line.
  void serve_in_order(Index waiting, Range ranks, Index room) {
    const auto for_each_choice = [&](const auto& body) {
      for (Index i = 0; i < waiting; ++i) {
        for (Index rank = ranks.begin; rank < ranks.end; ++rank) body(queue_[i] * options_.top_k + rank);
      }
    };
    std::ranges::fill(demand_, 0);
    for_each_choice([&](Index choice) { ++demand_.data()[asked_by(choice)]; });
    std::ranges::copy(demand_, place_.begin());
    members_.sum_before(place_);
    members_.sum(demand_);
    for_each_choice([&](Index choice) {
      const Index expert = asked_by(choice);
      if (taken_.data()[expert] + place_.data()[expert]++ < room) serve(choice, expert);
    });
    for (std::size_t e = 0; e < taken_.size(); ++e) taken_[e] += demand_[e];
  }

  /// The larger it is, the sooner a choice is served.
  [[nodiscard]] Real claim_of(Index choice) const {
    const Index row = choice / options_.top_k;
    const Index* wanted = &assignment_.wanted[row * options_.top_k];
    if (options_.priority == Priority::probability) return static_cast<Real>(lists_(row, wanted[0]));
    return static_cast<Real>(lists_(row, asked_by(choice))) /
           gate_divisor<Real>(lists_, row, wanted, options_.top_k, options_.renormalize);
  }

  /// Each member learns the requests of the whole batch, and ranks them alike. Ties keep the batch's order.
  void serve_by_claim(Index waiting, Range ranks, Index room) {
    const Index count = waiting * ranks.size();
    const Index first = members_.total_before(count);
    const auto choice_of = [&](Index i) {
      return queue_[i / ranks.size()] * options_.top_k + ranks.begin + i % ranks.size();
    };
    enum Column : Index { expert, claim, columns };
    Scratch scratch = context_.scratch();
    const auto requests = scratch.matrix<double>(members_.total(count), columns, assignment_.wanted.size());
    switchyard::fill(requests, 0);
    for (Index i = 0; i < count; ++i) {
      requests(first + i, expert) = as_double(asked_by(choice_of(i)));
      requests(first + i, claim) = claim_of(choice_of(i));
    }
    members_.sum(std::span<double>(requests.data, requests.row(requests.rows)));

    // The requests stand in one line for each expert. Only a line that is too long needs ranking.
    const Index most = std::max(requests.rows, assignment_.wanted.size());
    auto* lined_up = scratch.array<Index>(most);
    auto* claims = scratch.array<Real>(most);
    auto* winners = scratch.array<Index>(most);
    const auto asked = [&](Index i) { return static_cast<std::size_t>(requests(i, expert)); };
    std::ranges::fill(demand_, 0);
    for (Index i = 0; i < requests.rows; ++i) ++demand_[asked(i)];
    std::exclusive_scan(demand_.begin(), demand_.end(), place_.begin(), Index{0});
    for (Index i = 0; i < requests.rows; ++i) {
      claims[place_[asked(i)]] = static_cast<Real>(requests(i, claim));
      lined_up[place_[asked(i)]++] = i;
    }
    for (std::size_t e = 0; e < taken_.size(); ++e) {
      const Index head = place_[e] - demand_[e];
      const Index served = std::clamp<Index>(room - taken_[e], 0, demand_[e]);
      const bool is_contested = served > 0 && served < demand_[e];
      if (is_contested) kernels::find_largest(claims + head, demand_[e], winners, served);
      for (Index n = 0; n < served; ++n) {
        const Index own = lined_up[head + (is_contested ? winners[n] : n)] - first;
        if (own >= 0 && own < count) serve(choice_of(own), static_cast<Index>(e));
      }
      taken_[e] += demand_[e];
    }
  }

  /// Keeps the unplaced tokens in the queue, if they have an expert left to ask. Each has one choice.
  Index still_waiting(Index waiting) {
    Index kept = 0;
    for (Index i = 0; i < waiting; ++i) {
      const Index row = queue_[i];
      if (assignment_.expert[row] == no_expert && asked_by(row) != no_expert) queue_[kept++] = row;
    }
    return kept;
  }

  /// Where a token ends up depends on where all earlier ones did, so the members of a batch take turns.
  void reroute_token_by_token(Index waiting, Index room) {
    for (Index turn = 0; turn < members_.size(); ++turn) {
      if (turn == members_.rank()) {
        for (Index i = 0; i < waiting; ++i) take_best_free_slot(queue_[i], room);
      } else {
        std::ranges::fill(taken_, 0);
      }
      members_.sum(taken_);  // hands this turn's counts to all
    }
  }

  void take_best_free_slot(Index row, Index room) {
    Index expert = assignment_.wanted[row];
    for (Index round = 0; taken_.data()[expert] == room; ++round) {
      expert = round < rounds() ? lists_.expert(row, round + 1) : no_expert;
      if (expert == no_expert) return;
    }
    ++taken_.data()[expert];
    serve(row, expert);
  }

  void serve(Index choice, Index expert) {
    assignment_.expert[choice] = expert;
    ++assignment_.load[expert];
  }

  const Shortlists& lists_;
  const RoutingOptions& options_;
  ProcessGroup& members_;
  SlotAssignment& assignment_;
  Context& context_;
  Index* queue_;             // the rows that wait
  std::span<Index> taken_;   // requests to each expert in earlier rounds
  std::span<Index> demand_;  // and in this one
  std::span<Index> place_;   // the next place in this round's line
  Index round_ = 0;          // of rerouting
};

}  // namespace detail

/// Completes an assignment that has its shortlists, from scores of type Real.
template <class Real>
void assign_slots(const TokenLayout& layout, const RoutingOptions& options, const Capacity& capacity,
                  SlotAssignment& assignment, Context& context) {
  const bool by_sequence = options.group == Group::sequence;
  ProcessGroup alone;
  ProcessGroup& members = by_sequence ? alone : context.group();
  require(!options.fixed_shape || members.size() == 1, "plan_routing",
          "the fixed-shape form cannot share a batch's slots among processes: group by sequence");
  const Shortlists& lists = assignment.shortlists;
  assignment.top_k = options.top_k;
  assignment.wanted.resize(layout.rows() * options.top_k);
  for (Index row = 0; row < layout.rows(); ++row)
    std::copy_n(&lists.experts[row * lists.length], options.top_k, &assignment.wanted[row * options.top_k]);
  assignment.expert.reset(assignment.wanted.size(), no_expert);
  assignment.load.reset(lists.width);
  assignment.capacity = 0;
  assignment.all_slots = 0;
  Scratch scratch = context.scratch();
  detail::SlotFiller<Real> filler(options, members, assignment, context, scratch);
  for (Index group = 0; group < (by_sequence ? layout.sequences() : 1); ++group) {
    const Index room =
        filler.fill(by_sequence ? layout.rows_of(group) : Range{0, layout.rows()}, layout, capacity);
    assignment.capacity = std::max(assignment.capacity, room);
    assignment.all_slots += static_cast<double>(room) * static_cast<double>(lists.width);
  }
}

}  // namespace switchyard
