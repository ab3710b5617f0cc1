// Where a call runs: threads, vector instructions and temporary memory.
#pragma once

#include <algorithm>
#include <memory>

#include <switchyard/core/basics/function_ref.hpp>
#include <switchyard/core/basics/size.hpp>
#include <switchyard/core/distributed/process_group.hpp>
#include <switchyard/core/machine/compiler_flags.hpp>
#include <switchyard/core/machine/instruction_set.hpp>
#include <switchyard/core/machine/limits.hpp>
#include <switchyard/core/machine/scratch.hpp>
#include <switchyard/core/machine/thread_pool.hpp>

namespace switchyard {

struct ContextOptions {
  Index threads = available_threads();  ///< The calling thread is one of them.
  InstructionSet instruction_set = best_instruction_set();
  Team team{};  ///< Set where other processes hold the rest of the batch or of the weights.
  /// Whether to use the processor's own instructions for bfloat16 and int8. With packed weights, they round
  /// the tokens to that type too. Otherwise tokens keep at least 16 bits.
  bool dot_products = true;
};

/// Serves one call at a time: threads that share a model each bring their own.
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
  [[nodiscard]] ProcessGroup& group(ProcessGroup* Team::*which = &Team::batch) {
    return options_.team.*which != nullptr ? *(options_.team.*which) : alone_;
  }
  /// For the calling thread only. Tasks share one matrix, with a row for each worker.
  [[nodiscard]] Scratch scratch() { return Scratch(scratch_); }

  /// Calls `task(i, worker)` for each i below `tasks`, with `worker` below threads(). Does not nest.
  void parallel_for(Index tasks, FunctionRef<void(Index, Index)> task) { pool_.run(tasks, task); }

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

}  // namespace switchyard
