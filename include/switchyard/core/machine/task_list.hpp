// A list of tasks that any number of workers take from, until none is left.
#pragma once

#include <atomic>
#include <exception>
#include <limits>
#include <mutex>
#include <utility>

#include <switchyard/core/basics/function_ref.hpp>
#include <switchyard/core/basics/size.hpp>

namespace switchyard::detail {

using Task = FunctionRef<void(Index task, Index worker)>;

/// Of the exceptions that tasks throw, it keeps that of the lowest, which one thread alone would meet first.
class FirstError {
 public:
  /// Returns false if the task throws, or is left out because a lower one has thrown.
  [[gnu::noinline]] bool run(Task task, Index number, Index worker) {
    if (number > failed_task_) return false;
    try {
      task(number, worker);
      return true;
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      if (number < failed_task_) {
        error_ = std::current_exception();
        failed_task_ = number;
      }
      return false;
    }
  }

  /// Call it once all workers are back.
  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  std::atomic<Index> failed_task_ = std::numeric_limits<Index>::max();
  std::mutex mutex_;
  std::exception_ptr error_;
};

/// It has its cache lines to itself, since it lies on one thread's stack and the others write to it.
class alignas(64) TaskList {
 public:
  /// The owner of the list whose tasks this thread is running, if any.
  static inline thread_local const void* running_for = nullptr;

  TaskList(Index tasks, Task task, const void* owner = nullptr) : task_(task), tasks_(tasks), owner_(owner) {}

  /// Runs tasks on the calling thread. It never throws: a task that does ends the job.
  [[gnu::noinline]] void drain(Index worker) {
    const void* const outer = std::exchange(running_for, owner_);
    for (Index i = next_task_++; i < tasks_; i = next_task_++) {
      if (!error_.run(task_, i, worker)) next_task_ = tasks_;
    }
    running_for = outer;
  }

  [[nodiscard]] bool is_drained() const { return next_task_ >= tasks_; }

  /// Call it once all workers are back. If tasks have thrown, it throws the exception of the lowest.
  void finish() const { error_.rethrow(); }

 private:
  Task task_;
  Index tasks_;
  const void* owner_;
  std::atomic<Index> next_task_ = 0;
  FirstError error_;
};

}  // namespace switchyard::detail
