// Carries slots to the processes that own their experts, and back. In one process nothing moves: the slots
// are the experts' rows.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include <switchyard/core/context.hpp>
#include <switchyard/core/distributed/partition.hpp>
#include <switchyard/routing/plan.hpp>

namespace switchyard {

class ExpertExchange {
 public:
  /// Tells each owner how many rows it will get for each of its experts.
  void prepare(const RoutingPlan& plan, Context& context) {
    ProcessGroup& group = context.group(&Team::experts);
    require(plan.experts() >= group.size(), "expert parallelism", group.size(),
            " processes need at least as many experts, got ", plan.experts());
    experts_ = plan.experts();
    own_ = Part{group.rank(), group.size()}.of(experts_);
    slots_ = plan.slots();
    most_slots_ = plan.most_slots();

    Scratch scratch = context.scratch();
    auto* wanted = scratch.array<Index>(experts_);
    for (Index e = 0; e < experts_; ++e) wanted[e] = plan.offsets[e + 1] - plan.offsets[e];
    const auto owned_by = [&](Index member) { return Part{member, group.size()}.of(experts_); };
    sent_.resize(group.size());
    for (Index m = 0; m < group.size(); ++m) sent_[m] = owned_by(m).size();
    received_.reset(group.size(), own_.size());
    counts_.resize(group.size() * own_.size());
    group.all_to_all(reinterpret_cast<const std::byte*>(wanted), sent_,
                     reinterpret_cast<std::byte*>(counts_.data()), received_, sizeof(Index));

    offsets_.reset(own_.size() + 1);
    for (Index m = 0; m < group.size(); ++m) {
      sent_[m] = plan.offsets[owned_by(m).end] - plan.offsets[owned_by(m).begin];
      received_[m] = 0;
      for (Index e = 0; e < own_.size(); ++e) {
        received_[m] += count(m, e);
        offsets_[e + 1] += count(m, e);
      }
    }
    for (Index e = 0; e < own_.size(); ++e) offsets_[e + 1] += offsets_[e];
  }

  /// This process's experts, out of a list of all.
  template <class Experts>
  [[nodiscard]] auto own(Experts& all) const {
    require(all.size() == experts_, "SwitchLayer", "expected weights and gradients for ", experts_,
            " experts, got ", all.size());
    return std::span(all.data() + own_.begin, all.data() + own_.end);
  }
  /// Where each of them finds its rows. These are in the batch's order, as in one process.
  [[nodiscard]] std::span<const Index> offsets() const { return offsets_; }
  [[nodiscard]] Index rows() const { return offsets_.back(); }
  /// Room for rows() that is seldom outgrown, and in one process never.
  [[nodiscard]] Index most_rows() const {
    return is_local() ? most_slots_ : round_up(rows(), most_slots_ / 2 + 1);
  }

  /// Room for this process's slots, on their way to the experts' `rows`.
  template <class T>
  MatrixView<T> slots_for(MatrixView<T> rows, Scratch& scratch) const {
    return is_local() ? rows : scratch.matrix<T>(slots_, rows.cols, most_slots_);
  }

  /// Room for the rows of this process's experts, on their way to the tokens' `slots`.
  template <class T>
  MatrixView<T> rows_for(MatrixView<T> slots, Scratch& scratch) const {
    return is_local() ? slots : scratch.matrix<T>(rows(), slots.cols, most_rows());
  }

  /// `slots` must come from slots_for(rows).
  template <class T>
  void send_to_experts(MatrixView<T> slots, MatrixView<T> rows, Context& context) const {
    if (!is_local()) send(Towards::experts, bytes_of(slots), bytes_of(rows), context);
  }

  /// `rows` must come from rows_for(slots).
  template <class T>
  void send_to_tokens(MatrixView<T> rows, MatrixView<T> slots, Context& context) const {
    if (!is_local()) send(Towards::tokens, bytes_of(slots), bytes_of(rows), context);
  }

 private:
  enum class Towards : std::uint8_t { experts, tokens };

  [[nodiscard]] bool is_local() const { return sent_.size() == 1; }
  [[nodiscard]] Index count(Index member, Index expert) const {
    return counts_[member * own_.size() + expert];
  }

  template <class T>
  static MatrixView<std::byte> bytes_of(MatrixView<T> rows) {
    require(rows.stride == rows.cols, "expert parallelism", "rows that travel must be contiguous");
    return {reinterpret_cast<std::byte*>(rows.data), rows.rows, rows.cols * Index{sizeof(T)}};
  }

  /// Rows travel in the order of member and then expert, and are computed by expert and then by member.
  [[gnu::noinline]] void send(Towards way, MatrixView<std::byte> slots, MatrixView<std::byte> rows,
                              Context& context) const {
    ProcessGroup& group = context.group(&Team::experts);
    Scratch scratch = context.scratch();
    const auto by_member = scratch.matrix<std::byte>(rows.rows, rows.cols, most_rows());
    auto* next = scratch.array<Index>(own_.size());
    std::copy_n(offsets_.begin(), own_.size(), next);
    if (way == Towards::experts) group.all_to_all(slots.data, sent_, by_member.data, received_, rows.cols);
    for (Index m = 0, row = 0; m < sent_.size(); ++m) {
      for (Index e = 0; e < own_.size(); ++e) {
        const Index bytes = count(m, e) * rows.cols;
        way == Towards::experts ? std::copy_n(by_member.row(row), bytes, rows.row(next[e]))
                                : std::copy_n(rows.row(next[e]), bytes, by_member.row(row));
        row += count(m, e);
        next[e] += count(m, e);
      }
    }
    if (way == Towards::tokens) group.all_to_all(by_member.data, received_, slots.data, sent_, rows.cols);
  }

  Index experts_ = 0;
  Range own_;
  Index slots_ = 0;
  Index most_slots_ = 0;
  List<Index> sent_;      // [members] slots for each owner
  List<Index> received_;  // [members] rows from each
  List<Index> counts_;    // [members, own experts]
  List<Index> offsets_;   // [own experts + 1]
};

}  // namespace switchyard
