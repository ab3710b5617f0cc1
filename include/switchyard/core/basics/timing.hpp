// Elapsed time, and the median that makes timings comparable.
#pragma once

#include <algorithm>
#include <chrono>

#include <switchyard/core/basics/list.hpp>

namespace switchyard {

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

inline double median(List<double> values) {
  require(!values.empty(), "median", "there are no values");
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace switchyard
