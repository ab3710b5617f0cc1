// A mean with its 95% interval, from differences between paired measurements.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>
#include <optional>
#include <sstream>
#include <string>

#include <switchyard/layers/cross_entropy.hpp>

namespace switchyard {

struct Estimate {
  double mean = 0;
  std::optional<double> margin{};  ///< Half the interval's width. One pair alone gives none.

  [[nodiscard]] double low() const { return mean - margin.value_or(0); }
  [[nodiscard]] double high() const { return mean + margin.value_or(0); }
  [[nodiscard]] bool may_be(double value) const { return !margin || (low() <= value && value <= high()); }

  /// Down to the first digit of the margin, or its second where that is a 1.
  [[nodiscard]] std::string rounded(double value) const {
    if (margin == 0) return concat(value);
    const int decimals = margin ? std::clamp(static_cast<int>(std::ceil(std::log10(2 / *margin))), 0, 6) : 3;
    const double unit = std::pow(10.0, -decimals);
    std::ostringstream digits;
    digits.imbue(std::locale::classic());
    digits << std::fixed << std::setprecision(decimals) << (std::abs(value) < unit / 2 ? 0 : value);
    return digits.str();
  }
  /// "0.012 (0.009 to 0.015)"
  [[nodiscard]] std::string text() const {
    return margin == 0
               ? rounded(mean)
               : concat(rounded(mean), margin ? concat(" (", rounded(low()), " to ", rounded(high()), ")")
                                              : " (no interval)");
  }
};

namespace detail {

/// The 97.5th percentile of Student's t. Beyond the table, Fisher's series is within 0.001.
inline double student_t(Index degrees) {
  constexpr std::array table{12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228};
  if (degrees <= std::ssize(table)) return table[static_cast<std::size_t>(degrees - 1)];
  const double n = as_double(degrees);
  return 1.95996 + 2.37227 / n + 2.8225 / (n * n) + 2.556 / (n * n * n);
}

}  // namespace detail

/// How much higher `losses` are than `baseline`, in nats a label. Entry i of both is measured on the same
/// labels: under one seed, or in one batch.
inline Estimate added_loss(const List<CrossEntropy>& losses, const List<CrossEntropy>& baseline) {
  require(!losses.empty() && losses.size() == baseline.size(), "added_loss", "expected pairs, got ",
          losses.size(), " and ", baseline.size(), " losses");
  double sum = 0;
  double labels = 0;
  for (Index i = 0; i < losses.size(); ++i) {
    sum += losses[i].sum - baseline[i].sum;
    labels += as_double(losses[i].labels);
  }
  Estimate estimate{sum / labels};
  if (losses.size() == 1) return estimate;
  double squares = 0;
  for (Index i = 0; i < losses.size(); ++i)
    squares += std::pow(losses[i].sum - baseline[i].sum - estimate.mean * as_double(losses[i].labels), 2);
  const double pairs = as_double(losses.size());
  estimate.margin = detail::student_t(losses.size() - 1) * std::sqrt(squares * pairs / (pairs - 1)) / labels;
  return estimate;
}

}  // namespace switchyard
