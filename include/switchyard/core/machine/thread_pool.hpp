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

#include <unistd.h>

#include <switchyard/core/basics/size.hpp>
#include <switchyard/core/machine/steering.hpp>
#include <switchyard/core/machine/task_list.hpp>

namespace switchyard::detail {

/// Threads that share out the tasks of one job after another. The caller is worker 0.
class Workers {
 public:
  explicit Workers(Index threads)
      : threads_(threads), workers_(std::make_unique<Worker[]>(static_cast<std::size_t>(threads))) {}
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  [[gnu::noinline]] ~Workers() {
    announce(stopped);
    for (Index i = 1; i < started_; ++i) worker(i).thread.join();
  }

  void drain(TaskList& job) {
    for (; started_ < threads_; ++started_) {
      try {
        worker(started_).thread = std::thread([this, number = started_] { serve(number); });
      } catch (const std::system_error& error) {
        fail("Context", "could start only ", started_, " of ", threads_, " threads: ", error.what());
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
  struct Worker {
    std::thread thread;
    Steering steering;
    bool is_asleep = true;  // under the mutex
  };

  static constexpr std::int64_t none = 0;
  static constexpr std::int64_t stopped = -1;
  static constexpr Index quick_polls = 500;  // about ten microseconds: the gaps within a decoding step
  static constexpr Index polls_before_sleep = 2500;  // about a millisecond: those within a training step

  Worker& worker(Index number) { return workers_.get()[number]; }

  /// Yielding lets a thread run that has no processor of its own, but each call takes a microsecond.
  static void pause(Index poll) {
    if (poll >= quick_polls) return std::this_thread::yield();
#ifdef __x86_64__
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
  }

  /// It ends every sleep, even if the job closes before a worker is up: more are likely to follow.
  [[gnu::noinline]] void announce(std::int64_t job) {
    {
      const std::scoped_lock lock(mutex_);
      open_job_ = job;
      for (Index i = 1; i < started_; ++i) {
        if (!worker(i).is_asleep) continue;
        worker(i).is_asleep = false;
        worker(i).steering.keep_from_caller(worker(i).thread);
      }
    }
    wake_.notify_all();
  }

  void serve(Index number) {
    Worker& self = worker(number);
    std::int64_t done = none;
    std::int64_t job = none;
    const auto has_arrived = [&] {
      job = open_job_;
      return job != none && job != done;
    };
    for (std::unique_lock lock(mutex_);; self.is_asleep = !has_arrived()) {
      wake_.wait(lock, [&] { return !self.is_asleep; });
      lock.unlock();
      self.steering.release();
      for (Index poll = 0; poll < polls_before_sleep; pause(poll++)) {
        if (!has_arrived()) continue;
        if (job == stopped) return;
        ++busy_;
        if (open_job_ == job) job_->drain(number);
        --busy_;
        done = job;
        poll = 0;
      }
      lock.lock();
    }
  }

  Index threads_;
  Index started_ = 1;
  std::unique_ptr<Worker[]> workers_;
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
