// A fork-join pool that wakes quickly enough for one-token decoding and allocates nothing per job.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <tuple>
#include <vector>

#include <unistd.h>

#include <switchyard/core/basics/size.hpp>
#include <switchyard/core/machine/task_list.hpp>

namespace switchyard::detail {

/// Threads that share out the tasks of one job after another. The caller is worker 0.
class Workers {
 public:
  explicit Workers(Index threads) : threads_(threads) {}
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers() {
    announce(stopped);
    for (std::thread& worker : workers_) worker.join();
  }

  void drain(TaskList& job) {
    while (std::ssize(workers_) + 1 < threads_) {
      try {
        workers_.emplace_back([this, worker = std::ssize(workers_) + 1] { serve(worker); });
      } catch (const std::system_error& error) {
        fail("Context", "could start only ", workers_.size() + 1, " of ", threads_,
             " threads: ", error.what());
      }
    }
    job_ = &job;
    announce(++last_job_);
    job.drain(0);
    // Closing the job first means that we wait only for workers that joined it, never for a sleeping one.
    open_job_ = none;
    for (Index poll = 0; busy_ != 0; ++poll) pause(poll);
  }

 private:
  static constexpr std::int64_t none = 0;
  static constexpr std::int64_t stopped = -1;
  static constexpr Index quick_polls = 500;  // about ten microseconds: the gaps within a decoding step
  static constexpr Index polls_before_sleep =
      quick_polls + 2000;  // about a millisecond: those within a training step

  /// Yielding lets a thread run that has no processor of its own, but each call takes a microsecond.
  static void pause(Index poll) {
    if (poll >= quick_polls) return std::this_thread::yield();
#ifdef __x86_64__
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
  }

  void announce(std::int64_t job) {
    {
      const std::lock_guard lock(mutex_);
      open_job_ = job;
    }
    wake_.notify_all();
  }

  void serve(Index worker) {
    for (std::int64_t job = await_job_after(none); job != stopped; job = await_job_after(job)) {
      ++busy_;
      if (open_job_ == job) job_->drain(worker);
      --busy_;
    }
  }

  std::int64_t await_job_after(std::int64_t done) {
    std::int64_t job = none;
    const auto arrived = [&] {
      job = open_job_;
      return job != none && job != done;
    };
    while (true) {
      for (Index poll = 0; poll < polls_before_sleep; ++poll) {
        if (arrived()) return job;
        pause(poll);
      }
      // Any announcement ends the sleep, even of a job that has closed since: more are likely to follow.
      std::unique_lock lock(mutex_);
      if (!arrived()) wake_.wait(lock);
    }
  }

  Index threads_;
  std::vector<std::thread> workers_;
  std::mutex mutex_;
  std::condition_variable wake_;

  TaskList* job_ = nullptr;
  std::int64_t last_job_ = none;
  std::atomic<std::int64_t> open_job_ = none;
  std::atomic<Index> busy_ = 0;
};

/// Starts its workers with the first job, and again after a fork().
class ThreadPool {
 public:
  explicit ThreadPool(Index threads) : threads_(threads) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() { abandon_if_forked(); }

  void drain(TaskList& job) {
    abandon_if_forked();
    if (!workers_) {
      workers_ = std::make_unique<Workers>(threads_);
      process_ = getpid();
    }
    workers_->drain(job);
  }

 private:
  /// A child process has none of its parent's threads, and their locks may be held for ever. So it can
  /// neither join them nor destroy what they shared.
  void abandon_if_forked() {
    if (workers_ && process_ != getpid()) std::ignore = workers_.release();
  }

  Index threads_;
  std::unique_ptr<Workers> workers_;
  pid_t process_ = 0;
};

}  // namespace switchyard::detail
