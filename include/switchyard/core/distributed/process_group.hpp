// The sums and exchanges that span processes. In one process they are all trivial.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include <switchyard/core/basics/size.hpp>

namespace switchyard {

/// Members that make the same calls in the same order. This base class is the group of one.
class ProcessGroup {
 public:
  ProcessGroup() = default;
  ProcessGroup(const ProcessGroup&) = delete;
  ProcessGroup& operator=(const ProcessGroup&) = delete;
  virtual ~ProcessGroup() = default;

  [[nodiscard]] virtual Index size() const { return 1; }
  [[nodiscard]] virtual Index rank() const { return 0; }

  /// Replaces each value by its sum over all members, with the same bits on each.
  virtual void sum(std::span<float> /*values*/) {}
  virtual void sum(std::span<double> /*values*/) {}
  virtual void sum(std::span<Index> /*values*/) {}
  /// Replaces each value by its sum over the members before this one.
  virtual void sum_before(std::span<Index> values) { std::ranges::fill(values, 0); }
  /// Sends the next sent_rows[m] rows to each member m, and receives received_rows[m] from each, in order.
  virtual void all_to_all(const std::byte* sent, std::span<const Index> sent_rows, std::byte* received,
                          std::span<const Index> /*received_rows*/, Index row_bytes) {
    std::copy_n(sent, sent_rows[0] * row_bytes, received);
  }

  template <class Number>
  Number total(Number value) {
    sum(std::span<Number>(&value, 1));
    return value;
  }
  Index total_before(Index value) {
    sum_before({&value, 1});
    return value;
  }
  /// Refuses unless all members have the same `digest` of `what`.
  void require_same(std::uint64_t digest, std::string_view what) {
    const auto own = static_cast<Index>(digest >> 24);  // leaves room for the sum
    require(total(own) == own * size(), "ranks", "they differ in ", what,
            ": each rank reads its own files and arguments, so check that all have the same");
  }
  /// Returns once every member has got here.
  void wait_for_all() { total(Index{0}); }
};

/// The groups that one process belongs to, when processes form a grid of data × expert × model.
/// A null group is this process alone.
struct Team {
  ProcessGroup* batch = nullptr;     ///< Data × expert: they hold different sequences, in the batch's order.
  ProcessGroup* experts = nullptr;   ///< They own different experts, and send each other tokens.
  ProcessGroup* replicas = nullptr;  ///< Data: they own the same experts.
  ProcessGroup* model = nullptr;     ///< They hold the same tokens, and different heads and parts of d_ff.
  ProcessGroup* all = nullptr;
};

}  // namespace switchyard
