// The first Ctrl-C lets a training step finish and be saved. Another, a second or more later, ends the
// program at once.
#pragma once

#include <atomic>
#include <chrono>
#include <csignal>

namespace cli {

inline std::atomic<bool> interrupted = false;
inline std::atomic<int> interrupting_signal = 0;

/// `timeout` sends its signal twice in a row, to the program and to its group. That is one request.
inline void on_interrupt(int signal) {
  using Clock = std::chrono::steady_clock;
  static constinit std::atomic<Clock::time_point> first{};
  Clock::time_point earlier{};
  const Clock::time_point now = Clock::now();
  if (first.compare_exchange_strong(earlier, now)) {
    interrupting_signal = signal;
    interrupted = true;
  } else if (now - earlier >= std::chrono::seconds(1) && signal == interrupting_signal) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
}

/// Returns the flag for RunOptions::stop.
inline const std::atomic<bool>* watch_for_interrupts() {
  // mpirun passes SIGUSR1 on and waits.
  for (const int watched : {SIGINT, SIGTERM, SIGUSR1}) std::signal(watched, on_interrupt);
  std::signal(SIGPIPE, SIG_IGN);  // Ctrl-C also ends a `tee` behind us, which must not cost the checkpoint
  return &interrupted;
}

inline int interrupted_status() { return 128 + interrupting_signal; }

}  // namespace cli
