// The sums that span a whole batch, wherever its sequences are.
#pragma once

#include <algorithm>
#include <span>

#include <switchyard/core/error.hpp>

namespace switchyard {

/// The members that each hold some sequences of one batch, in order. This base class is the group of one.
/// Every member makes the same calls in the same order.
class BatchGroup {
 public:
  BatchGroup() = default;
  BatchGroup(const BatchGroup&) = delete;
  BatchGroup& operator=(const BatchGroup&) = delete;
  virtual ~BatchGroup() = default;

  [[nodiscard]] virtual Index size() const { return 1; }
  /// Replaces each value by its sum over all members.
  virtual void sum(std::span<double> /*values*/) {}
  virtual void sum(std::span<Index> /*values*/) {}
  /// Replaces each value by its sum over the members before this one.
  virtual void sum_before(std::span<Index> values) { std::fill(values.begin(), values.end(), 0); }

  template <class Number>
  Number total(Number value) {
    sum(std::span<Number>(&value, 1));
    return value;
  }
};

}  // namespace switchyard
