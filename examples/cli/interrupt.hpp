// The first Ctrl-C lets a training step finish and be saved. A second one ends the program at once.
#pragma once

#include <atomic>
#include <csignal>

namespace cli {

inline std::atomic<bool> interrupted = false;
inline std::atomic<int> interrupting_signal = 0;

/// Returns the flag for RunOptions::stop.
inline const std::atomic<bool>* watch_for_interrupts() {
  // mpirun passes SIGUSR1 on and waits.
  for (const int watched : {SIGINT, SIGTERM, SIGUSR1}) {
    std::signal(watched, [](int signal) {
      interrupted = true;
      interrupting_signal = signal;
      std::signal(signal, SIG_DFL);
    });
  }
  std::signal(SIGPIPE, SIG_IGN);  // Ctrl-C also ends a `tee` behind us, which must not cost the checkpoint
  return &interrupted;
}

inline int interrupted_status() { return 128 + interrupting_signal; }

}  // namespace cli
