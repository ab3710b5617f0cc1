// What the seeds of one setting come to.
#pragma once

#include <cmath>
#include <map>
#include <numeric>
#include <optional>

#include <switchyard/training/experiments/sweep.hpp>

namespace switchyard {

struct Spread {
  std::optional<double> mean{};       ///< Of at least one value.
  std::optional<double> deviation{};  ///< The sample standard deviation, of at least two.

  static Spread of(const List<double>& values) {
    if (values.empty()) return {};
    const auto count = static_cast<double>(values.size());
    const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
    if (values.size() == 1) return {mean};
    double squares = 0;
    for (const double value : values) squares += (value - mean) * (value - mean);
    return {mean, std::sqrt(squares / (count - 1))};
  }
};

inline Spread over_seeds(const SettingResult& result, FunctionRef<double(const Evaluation&)> figure) {
  List<double> values;
  for (const SeedResult& run : result.runs) values.push_back(figure(run.heldout));
  return Spread::of(values);
}

/// The mean over the seeds, at each step where all of them have a point.
inline List<Point> mean_curve(const SettingResult& result, FunctionRef<List<Point>(const History&)> curve) {
  std::map<double, List<double>> by_step;
  for (const SeedResult& run : result.runs) {
    for (const Point& point : curve(run.history)) by_step[point.x].push_back(point.y);
  }
  List<Point> means;
  for (const auto& [step, values] : by_step) {
    if (values.size() == result.runs.size()) means.push_back({step, Spread::of(values).mean.value_or(0)});
  }
  return means;
}

inline List<Point> heldout_curve(const SettingResult& result) {
  return mean_curve(result, [](const History& history) { return history.heldout_loss(); });
}

/// Where a falling curve first comes down to `level`, by linear interpolation. The fall from step 0 is far
/// from straight, so a crossing there is not known.
inline std::optional<double> first_reaching(const List<Point>& curve, double level) {
  if (curve.size() < 2 || curve[1].y <= level) return std::nullopt;
  for (Index i = 2; i < curve.size(); ++i) {
    const Point& before = curve[i - 1];
    const Point& after = curve[i];
    if (before.y > level && after.y <= level)
      return before.x + (after.x - before.x) * (before.y - level) / (before.y - after.y);
  }
  return std::nullopt;
}

/// How many times fewer steps `result` needs to reach the final loss of `baseline`, if it ever does.
inline std::optional<double> speed_up_in_steps(const SettingResult& result, const SettingResult& baseline) {
  const List<Point> goal = heldout_curve(baseline);
  if (goal.empty()) return std::nullopt;
  const std::optional<double> theirs = first_reaching(goal, goal.back().y);
  const std::optional<double> ours = first_reaching(heldout_curve(result), goal.back().y);
  return ours && theirs ? std::optional(*theirs / *ours) : std::nullopt;
}

}  // namespace switchyard
