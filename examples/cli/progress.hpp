// A progress bar on a terminal, and a plain line every few seconds anywhere else.
#pragma once

#include <algorithm>
#include <cstdio>
#include <string>
#include <utility>

#include <sys/ioctl.h>
#include <unistd.h>

#include <switchyard/core/basics/timing.hpp>
#include <switchyard/training/trainer.hpp>

#include "command.hpp"

namespace cli {

class Progress {
 public:
  explicit Progress(Index steps, Index runs = 1)
      : run_steps_(steps), steps_(sy::checked_product(steps, runs)) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { erase(); }

  /// The figures shown are means over that run's steps since the last showing.
  void show(const std::string& label, const sy::StepReport& report, Index run = 0) {
    if (std::exchange(run_, run) != run) recent_ = {};
    const Index done = run * run_steps_ + report.step;
    ++timed_steps_;
    seconds_ += report.seconds;
    recent_ = {recent_.steps + 1,
               recent_.loss + report.loss,
               recent_.dropped + report.routing.pooled().dropped_share(),
               recent_.busiest + report.routing.busiest_share(),
               recent_.tokens + static_cast<double>(report.tokens),
               recent_.seconds + report.seconds};
    if (!is_due(report.step == run_steps_)) return;

    const auto left = static_cast<Index>(seconds_ / timed_steps_ * static_cast<double>(steps_ - done));
    std::string figures = fmt::format("loss {:.3f}  {:.0f} tokens/s", recent_.loss / recent_.steps,
                                      recent_.tokens / recent_.seconds);
    if (!report.routing.layers.empty())
      figures += fmt::format("  dropped {:.1f}%  busiest {:.0f}%", 100 * recent_.dropped / recent_.steps,
                             100 * recent_.busiest / recent_.steps);
    print(label, figures, left, done);
    recent_ = {};
  }

  /// For one step of runs that go on side by side. Their losses at different steps would only mislead.
  void count(const std::string& label) {
    const auto done = static_cast<Index>(++timed_steps_);
    // The first step's time is mostly that of starting.
    if ((done == 1 && steps_ > 1) || !is_due(done == steps_)) return;
    const auto left =
        static_cast<Index>(since_start_.seconds() / timed_steps_ * static_cast<double>(steps_ - done));
    print(label, fmt::format("step {}/{} of all runs", done, steps_), left, done);
  }

  /// Makes way for a line that stays.
  void erase() {
    if (is_drawn_) std::fputs("\r\033[K", stderr);
    is_drawn_ = false;
  }

 private:
  [[nodiscard]] bool is_due(bool is_last) const {
    return timed_steps_ == 1 || is_last || since_shown_.seconds() >= (on_terminal_ ? 0.25 : 10);
  }

  void print(const std::string& label, const std::string& figures, Index seconds_left, Index done) {
    const std::string after =
        fmt::format(" {}  {}:{:02} left", figures, seconds_left / 60, seconds_left % 60);
    on_terminal_ ? draw(label + " ", after, done) : note(label + " " + after);
    since_shown_ = {};
  }

  /// The bar takes what room the words leave, since a line that wraps cannot be redrawn.
  void draw(const std::string& before, const std::string& after, Index done) {
    winsize window{};
    const Index columns =
        (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 80) - 1;
    const Index width = std::clamp<Index>(columns - std::ssize(before) - std::ssize(after) - 2, 4, 30);
    const Index filled = width * done / steps_;
    const std::string line =
        fmt::format("{}[{:#<{}}{:.<{}}]{}", before, "", filled, "", width - filled, after);
    fmt::print(stderr, "\r{:.{}}\033[K", line, columns);
    is_drawn_ = true;
  }

  struct Sums {
    double steps = 0;
    double loss = 0;
    double dropped = 0;
    double busiest = 0;
    double tokens = 0;
    double seconds = 0;
  };

  Index run_steps_;
  Index steps_;
  Index run_ = 0;
  bool on_terminal_ = isatty(STDERR_FILENO) == 1;
  bool is_drawn_ = false;
  double timed_steps_ = 0;
  double seconds_ = 0;
  Sums recent_;
  sy::Stopwatch since_start_;
  sy::Stopwatch since_shown_;
};

}  // namespace cli
