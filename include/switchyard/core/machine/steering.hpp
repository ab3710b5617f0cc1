// Keeps a worker from starting on the processor of the thread that wakes it. In a virtual machine Linux often
// puts it there, although another is idle, and the two then share one for a millisecond or more.
#pragma once

#include <thread>
#include <utility>

#include <pthread.h>
#include <sched.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

namespace switchyard::detail {

#if defined(__linux__) && !defined(__ANDROID__)

class Steering {
 public:
  /// Does nothing if that would leave the worker no processor. Nor does it under a filter of system calls,
  /// which may answer a change of affinity by killing the process.
  void keep_from_caller(std::thread& worker) {
    if (prctl(PR_GET_SECCOMP) > 0) return;
    if (pthread_getaffinity_np(worker.native_handle(), sizeof allowed_, &allowed_) != 0) return;
    cpu_set_t others = allowed_;
    CPU_CLR(static_cast<unsigned>(sched_getcpu()), &others);
    is_narrowed_ = pthread_setaffinity_np(worker.native_handle(), sizeof others, &others) == 0;
  }

  /// The worker calls it once it runs, and may then use all its processors again.
  void release() {
    if (std::exchange(is_narrowed_, false)) sched_setaffinity(0, sizeof allowed_, &allowed_);
  }

 private:
  cpu_set_t allowed_{};
  bool is_narrowed_ = false;
};

#else

struct Steering {
  void keep_from_caller(std::thread& /*worker*/) {}
  void release() {}
};

#endif

}  // namespace switchyard::detail
