// A ProcessGroup whose members are threads that share one batch.
#pragma once

#include <barrier>
#include <span>
#include <thread>
#include <vector>

#include <switchyard/core/context.hpp>

namespace switchyard::test {

class ThreadGroup : public ProcessGroup {
 public:
  /// Calls `body(member, context)` on a thread for each member. Catch2's checks must wait until it returns.
  static void run(Index members, FunctionRef<void(Index, Context&)> body) {
    Meeting meeting{std::barrier<>(members), List<const void*>(members)};
    std::vector<std::jthread> threads;
    threads.reserve(static_cast<std::size_t>(members));
    for (Index member = 0; member < members; ++member) {
      threads.emplace_back([&, member] {
        ThreadGroup group(meeting, member);
        Context context({.threads = 1, .team = {.batch = &group}});
        body(member, context);
      });
    }
  }

  [[nodiscard]] Index size() const override { return meeting_.offers.size(); }
  [[nodiscard]] Index rank() const override { return member_; }
  void sum(std::span<float> values) override { sum_first(size(), values); }
  void sum(std::span<double> values) override { sum_first(size(), values); }
  void sum(std::span<Index> values) override { sum_first(size(), values); }
  void sum_before(std::span<Index> values) override { sum_first(member_, values); }

 private:
  struct Meeting {
    std::barrier<> barrier;
    List<const void*> offers;
  };

  ThreadGroup(Meeting& meeting, Index member) : meeting_(meeting), member_(member) {}

  template <class Number>
  void sum_first(Index members, std::span<Number> values) {
    const std::vector<Number> own(values.begin(), values.end());
    meeting_.offers[member_] = own.data();
    meeting_.barrier.arrive_and_wait();
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = 0;
      for (Index m = 0; m < members; ++m) values[i] += static_cast<const Number*>(meeting_.offers[m])[i];
    }
    meeting_.barrier.arrive_and_wait();
  }

  Meeting& meeting_;
  Index member_;
};

}  // namespace switchyard::test
