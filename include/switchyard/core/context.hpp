// Where a call runs: threads, vector instructions and temporary memory.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>

#include <switchyard/core/basics/function_ref.hpp>
#include <switchyard/core/basics/size.hpp>
#include <switchyard/core/distributed/process_group.hpp>
#include <switchyard/core/machine/compiler_flags.hpp>
#include <switchyard/core/machine/instruction_set.hpp>
#include <switchyard/core/machine/limits.hpp>
#include <switchyard/core/machine/scratch.hpp>
#include <switchyard/core/machine/thread_pool.hpp>

namespace switchyard {

/// Must call `body(i)` once for each i below `count`, on any threads and in any order, and return when all
/// those calls have. `body` never throws, and no call waits for another.
using ParallelFor = std::function<void(Index count, FunctionRef<void(Index)> body)>;

struct ContextOptions {
  Index threads = available_threads();  ///< The calling thread is one of them.
  InstructionSet instruction_set = best_instruction_set();
  Team team{};  ///< Set where other processes hold the rest of the batch or of the weights.
  /// Whether to use the processor's own instructions for bfloat16 and int8, for which tokens may be rounded
  /// to that type. Otherwise tokens keep at least 16 bits, except against int4 weights.
  bool dot_products = true;
  /// If set, the context starts no threads. It hands its work to this, in up to `threads` calls at a time.
  ParallelFor parallel_for{};
};

/// Threads that share a context take turns with it. To run at once, they each bring their own.
/// On one instruction set, results are bitwise equal for every thread count.
class Context {
 public:
  static constexpr Index most_threads = 4096;

  [[gnu::noinline]] explicit Context(const ContextOptions& options = {})
      : options_(options), pool_(options.threads) {
    require(threads() >= 1 && threads() <= most_threads, "Context", "threads must be from 1 to ",
            most_threads, ", got ", threads());
    detail::require_same_vector_flags();
    require(is_supported(isa()), "Context", "this processor has no ", name_of(isa()));
    if (options.dot_products) dot_products_ = dot_products_of(isa());
  }

  [[nodiscard]] Index threads() const { return options_.threads; }
  [[nodiscard]] InstructionSet isa() const { return options_.instruction_set; }
  [[nodiscard]] DotProducts dot_products() const { return dot_products_; }
  [[nodiscard]] ProcessGroup& group(ProcessGroup* Team::* which = &Team::batch) {
    return options_.team.*which != nullptr ? *(options_.team.*which) : alone_;
  }
  /// For the calling thread only. Tasks share one matrix, with a row for each worker.
  [[nodiscard, gnu::noinline]] Scratch scratch() {
    require(detail::TaskList::running_for != this, "Context",
            "one of its own tasks cannot use it, since it is busy: give the task another context");
    return Scratch(scratch_);
  }

  /// Calls `task(i, worker)` for each i below `tasks`, with `worker` below threads(). Does not nest.
  /// If tasks throw, the exception of the lowest reaches the caller.
  [[gnu::noinline]] void parallel_for(Index tasks, FunctionRef<void(Index, Index)> task) {
    if (tasks <= 1 || threads() == 1) {
      for (Index i = 0; i < tasks; ++i) task(i, 0);
      return;
    }
    const Scratch turn = scratch();  // and with it the pool
    detail::TaskList job(tasks, task, this);
    if (options_.parallel_for) {
      options_.parallel_for(std::min(tasks, threads()), [&](Index worker) { job.drain(worker); });
      require(job.is_drained(), "Context", "the parallel_for in its options returned with work undone");
    } else {
      pool_.drain(job);
    }
    job.finish();
  }

  [[nodiscard]] const ContextOptions& options() const { return options_; }

  /// For the context of one of `tasks` tasks of this one, in this process alone. A host's parallel_for need
  /// not nest, so each of its tasks gets one thread.
  [[nodiscard]] ContextOptions options_for_one_of(Index tasks) const {
    return {.threads = options_.parallel_for ? 1 : std::max<Index>(1, threads() / tasks),
            .instruction_set = isa(),
            .dot_products = options_.dot_products};
  }

  /// Calls `body(row)` for each of `rows` rows of about `cols` elements, in runs worth a thread's while.
  [[gnu::noinline]] void for_each_row(Index rows, Index cols, FunctionRef<void(Index)> body) {
    constexpr Index elements_per_task = 16384;
    const Index run = ceil_div(elements_per_task, std::max<Index>(cols, 1));
    parallel_for(ceil_div(rows, run), [&](Index task, Index /*worker*/) {
      for (Index row = task * run; row < std::min(rows, (task + 1) * run); ++row) body(row);
    });
  }

 private:
  ContextOptions options_;
  DotProducts dot_products_;
  ProcessGroup alone_;
  ScratchStack scratch_;
  detail::ThreadPool pool_;
};

/// An optional argument: `context`, `&context`, or nothing.
class OptionalContext {
 public:
  OptionalContext(Context* context = nullptr) : context_(context) {}  // NOLINT(google-explicit-constructor)
  OptionalContext(Context& context) : context_(&context) {}           // NOLINT(google-explicit-constructor)
  operator Context*() const { return context_; }                      // NOLINT(google-explicit-constructor)
  Context* operator->() const { return context_; }

 private:
  Context* context_;
};

namespace detail {

/// The caller's context, or one that lasts for a call. That one starts only the threads that `multiply_adds`
/// are worth.
class CallContext {
 public:
  CallContext(Context* given, double multiply_adds)
      : context_(given != nullptr ? given
                                  : &own_.emplace(ContextOptions{.threads = threads_worth(multiply_adds)})) {}
  Context& operator*() const { return *context_; }

 private:
  static Index threads_worth(double multiply_adds) {
    const double worth = multiply_adds / 8e6;  // each a few times as long as starting a thread
    return worth < 2 ? 1 : static_cast<Index>(std::min(worth, as_double(available_threads())));
  }

  std::optional<Context> own_;
  Context* context_;
};

}  // namespace detail
}  // namespace switchyard
