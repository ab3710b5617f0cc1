// Cuts a list of matrix products into one list of tasks. A large product is shared among threads, and an
// empty one is never touched.
#pragma once

#include <algorithm>
#include <atomic>

#include <switchyard/core/basics/function_ref.hpp>
#include <switchyard/core/context.hpp>
#include <switchyard/core/matrix.hpp>

namespace switchyard::kernels {

/// A result [rows, cols], each element of which sums `depth` terms.
struct ProductSize {
  Index rows = 0;
  Index cols = 0;
  Index depth = 0;
  Shape largest_task{288, 1024};
  bool goes_across = false;  ///< Whether one task after another has the same rows, and not the same columns.

  /// In multiply-adds. A side below 10 counts as 10, since memory then sets the pace.
  [[nodiscard]] double cost() const {
    if (rows == 0 || depth == 0) return 0;
    const auto counted = [](Index side) { return static_cast<double>(std::max<Index>(side, 10)); };
    return counted(rows) * counted(cols) * counted(depth);
  }
};

namespace detail {

/// Many tasks even out the threads' loads, but each task packs its operands anew. So a wide block is cut
/// until the tasks are many, and a narrow one only until every thread has some.
inline Shape task_shape(ProductSize size, double cost_per_thread) {
  constexpr double least_cost = 500'000;  // about ten microseconds
  const Shape largest = size.largest_task;
  const auto even = [](Index side, Index most, Index multiple) {
    return std::min(side, round_up(ceil_div(side, ceil_div(side, most)), multiple));
  };
  ProductSize task{even(size.rows, largest.rows, 6), even(size.cols, largest.cols, 64), size.depth};
  while (true) {
    const Index side = std::max(task.rows, task.cols);
    const double enough = cost_per_thread / (side >= 384 ? 16 : 2);
    if (side < 96 || task.cost() <= std::max(least_cost, enough)) return {task.rows, task.cols};
    if (task.rows > task.cols) {
      task.rows = round_up(ceil_div(task.rows, 2), 6);
    } else {
      task.cols = round_up(ceil_div(task.cols, 2), 64);
    }
  }
}

/// As Context::parallel_for(), but each thread has a run of the tasks, and then helps with the others' runs.
/// So what a task fetches ahead, or has prepared, serves the next task of the same thread.
inline void for_each_in_runs(Index tasks, FunctionRef<void(Index task, Index worker)> body,
                             Context& context) {
  struct alignas(switchyard::detail::cache_line) Run {
    Index next;
    Index end;
  };
  Scratch scratch = context.scratch();
  auto* runs = scratch.array<Run>(context.threads());
  const Index count = std::min(tasks, context.threads());
  for (Index i = 0; i < count; ++i) {
    const Range own = even_part(tasks, count, i);
    runs[i] = {own.begin, own.end};
  }
  switchyard::detail::FirstError error;
  context.parallel_for(count, [&](Index first, Index worker) {
    for (Index i = first; i < first + count; ++i) {
      Run& run = runs[i % count];
      const std::atomic_ref next(run.next);
      // Reading first spares a finished run's cache line the writes of every other thread.
      while (next < run.end) {
        const Index task = next++;
        if (task < run.end) error.run(body, task, worker);
      }
    }
  });
  error.rethrow();
}

}  // namespace detail

/// Calls `compute(product, rows, cols, worker)` for blocks that together cover each product's result once.
inline void for_each_block(Index products, FunctionRef<ProductSize(Index)> size_of_product,
                           FunctionRef<void(Index, Range, Range, Index)> compute, Context& context) {
  struct Share {
    Index end_task;
    ProductSize size;
    Shape block;
  };
  Scratch scratch = context.scratch();
  auto* shares = scratch.array<Share>(products);
  double cost = 0;
  for (Index p = 0; p < products; ++p) {
    shares[p].size = size_of_product(p);
    cost += shares[p].size.cost();
  }
  Index tasks = 0;
  for (Index p = 0; p < products; ++p) {
    Share& share = shares[p];
    if (share.size.cost() > 0) {
      share.block = detail::task_shape(share.size, cost / static_cast<double>(context.threads()));
      tasks += ceil_div(share.size.rows, share.block.rows) * ceil_div(share.size.cols, share.block.cols);
    }
    share.end_task = tasks;
  }
  const auto compute_block = [&](Index task, Index worker) {
    const Share* share =
        std::partition_point(shares, shares + products, [&](const Share& s) { return s.end_task <= task; });
    const Index within = task - (share == shares ? 0 : share[-1].end_task);
    const Index blocks_down = ceil_div(share->size.rows, share->block.rows);
    const Index blocks_across = ceil_div(share->size.cols, share->block.cols);
    const Index down = share->size.goes_across ? within / blocks_across : within % blocks_down;
    const Index across = share->size.goes_across ? within % blocks_across : within / blocks_down;
    compute(share - shares, run_from(down * share->block.rows, share->block.rows, share->size.rows),
            run_from(across * share->block.cols, share->block.cols, share->size.cols), worker);
  };
  detail::for_each_in_runs(tasks, compute_block, context);
}

}  // namespace switchyard::kernels
