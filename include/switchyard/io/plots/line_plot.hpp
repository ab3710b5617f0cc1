// A plot of several series, as SVG.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <string>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/core/basics/scalar.hpp>
#include <switchyard/io/plots/svg.hpp>

namespace switchyard {

struct Point {
  double x = 0;
  double y = 0;
  double margin = 0;  ///< A bar reaches this far above and below.
};

struct Series {
  std::string name;
  List<Point> points{};
  bool dots = false;  ///< Marks each point.
};

struct LinePlot {
  std::string title;
  std::string x_label;
  std::string y_label;
  List<Series> series{};
  bool from_zero = false;       ///< The y axis includes 0.
  List<std::string> x_names{};  ///< Where set, they stand at x = 0, 1, 2, … in place of numbers.
};

namespace detail {

/// A range of round numbers, and its place on the page.
struct PlotAxis {
  double low = std::numeric_limits<double>::max();
  double high = std::numeric_limits<double>::lowest();
  double step = 1;
  double start_pixel = 0;
  double end_pixel = 0;

  void include(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }

  /// Widens the range to whole steps of 1, 2 or 5 times a power of ten.
  void settle(double from_pixel, double to_pixel) {
    if (low > high) low = high = 0;
    if (high - low <= 1e-9 * std::abs(high)) high = low + std::max(1.0, std::abs(low) / 10);
    const double rough = (high - low) / 7;
    const double power = std::pow(10, std::floor(std::log10(rough)));
    step = power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : rough > power ? 2 : 1);
    low = std::floor(low / step + 1e-9) * step;
    high = std::ceil(high / step - 1e-9) * step;
    start_pixel = from_pixel;
    end_pixel = to_pixel;
  }

  [[nodiscard]] double pixel(double value) const {
    return std::round(10 * (start_pixel + (value - low) / (high - low) * (end_pixel - start_pixel))) / 10;
  }

  void for_each_tick(const auto& body) const {
    for (long i = std::lround(low / step); i <= std::lround(high / step); ++i) {
      const double value = static_cast<double>(i) * step;
      body(pixel(value), short_number(value, 7));
    }
  }
};

}  // namespace detail

/// Points that are not finite are left out.
inline std::string to_svg(const LinePlot& plot) {
  // Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
  constexpr std::array colours{"#0072B2", "#E69F00", "#009E73", "#CC79A7",
                               "#D55E00", "#56B4E9", "#000000", "#999999"};
  constexpr double left = 70;
  constexpr double right = 600;
  constexpr double top = 48;
  constexpr double bottom = 370;
  const auto is_drawn = [](const Point& point) { return is_finite(point.x) && is_finite(point.y); };

  detail::PlotAxis x;
  detail::PlotAxis y;
  if (plot.from_zero) y.include(0);
  for (const Series& series : plot.series) {
    for (const Point& point : series.points) {
      if (!is_drawn(point)) continue;
      x.include(point.x);
      y.include(point.y - point.margin);
      y.include(point.y + point.margin);
    }
  }
  x.settle(left, right);
  if (!plot.x_names.empty()) x = {-0.5, as_double(plot.x_names.size()) - 0.5, 1, left, right};
  y.settle(bottom, top);

  std::size_t longest_name = 18;
  for (const Series& series : plot.series) longest_name = std::max(longest_name, series.name.size());
  detail::Svg svg(right + 54 + 7 * static_cast<double>(longest_name),
                  std::max(420.0, top + 20 * static_cast<double>(plot.series.size() + 1)), plot.title);
  y.for_each_tick([&](double pixel, const std::string& label) {
    svg.line(concat(left, ',', pixel, ' ', right, ',', pixel), "#e4e4e4", 1);
    svg.text(left - 8, pixel + 4, label, R"(text-anchor="end")");
  });
  const auto x_tick = [&](double pixel, const std::string& label) {
    svg.line(concat(pixel, ',', bottom, ' ', pixel, ',', bottom + 5), "#888", 1);
    svg.text(pixel, bottom + 19, label, R"(text-anchor="middle")");
  };
  if (plot.x_names.empty()) x.for_each_tick(x_tick);
  std::size_t letters = 0;
  for (const std::string& name : plot.x_names) letters += name.size() + 2;
  for (Index i = 0; i < plot.x_names.size(); i += ceil_div(static_cast<Index>(letters), 72))
    x_tick(x.pixel(as_double(i)), plot.x_names[i]);
  svg.line(concat(left, ',', bottom, ' ', right, ',', bottom), "#888", 1);
  svg.text((left + right) / 2, bottom + 40, plot.x_label, R"(text-anchor="middle")");
  svg.text(-(top + bottom) / 2, 22, plot.y_label, R"svg(text-anchor="middle" transform="rotate(-90)")svg");

  for (Index i = 0; i < plot.series.size(); ++i) {
    const Series& series = plot.series[i];
    const char* colour = colours[static_cast<std::size_t>(i) % colours.size()];
    std::string points;
    for (const Point& point : series.points) {
      if (!is_drawn(point)) continue;
      points += concat(x.pixel(point.x), ',', y.pixel(point.y), ' ');
      if (point.margin > 0)
        svg.line(concat(x.pixel(point.x), ',', y.pixel(point.y - point.margin), ' ', x.pixel(point.x), ',',
                        y.pixel(point.y + point.margin)),
                 colour, 1.2);
      if (series.dots || series.points.size() == 1) svg.dot(x.pixel(point.x), y.pixel(point.y), colour);
    }
    const bool dashed = i / std::ssize(colours) % 2 == 1;
    svg.line(points, colour, 1.8, dashed);
    const double legend = top + 8 + 20 * static_cast<double>(i);
    svg.line(concat(right + 16, ',', legend, ' ', right + 36, ',', legend), colour, 3, dashed);
    svg.text(right + 42, legend + 4, series.name);
  }
  return svg.finish();
}

}  // namespace switchyard
