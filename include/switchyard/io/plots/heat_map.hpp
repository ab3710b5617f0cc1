// A heat map of how tokens spread over experts, as SVG.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <string>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/io/plots/svg.hpp>

namespace switchyard {

struct TokenCounts {
  std::string name;
  List<Index> tokens{};  ///< For each expert.
};

struct HeatMap {
  std::string title;
  List<TokenCounts> rows{};
};

namespace detail {

/// White for an even share, blue for none, and red for three times an even share or more.
inline std::string load_colour(double times_even) {
  const double strength = times_even < 1 ? 1 - times_even : std::min(1.0, (times_even - 1) / 2);
  const std::array full = times_even < 1 ? std::array{86, 160, 220} : std::array{230, 97, 60};
  const auto channel = [&](int end) { return std::lround(247 + strength * (end - 247)); };
  return concat("rgb(", channel(full[0]), ',', channel(full[1]), ',', channel(full[2]), ')');
}

}  // namespace detail

inline std::string to_svg(const HeatMap& plot) {
  constexpr double left = 190;
  constexpr double width = 570;
  constexpr double top = 48;
  constexpr double row_height = 24;
  Index experts = 1;
  for (const TokenCounts& row : plot.rows) experts = std::max(experts, row.tokens.size());
  const double cell = width / static_cast<double>(experts);
  const double bottom = top + row_height * static_cast<double>(plot.rows.size());
  const auto middle_of = [&](Index expert) { return left + cell * (static_cast<double>(expert) + 0.5); };

  detail::Svg svg(780, bottom + 76, plot.title);
  for (Index r = 0; r < plot.rows.size(); ++r) {
    const TokenCounts& row = plot.rows[r];
    const double y = top + row_height * static_cast<double>(r);
    const double all = std::max(1.0, std::accumulate(row.tokens.begin(), row.tokens.end(), 0.0));
    svg.text(left - 8, y + 16, row.name, R"(text-anchor="end")");
    for (Index e = 0; e < row.tokens.size(); ++e) {
      const double share = static_cast<double>(row.tokens[e]) / all;
      svg.rectangle(middle_of(e) - cell / 2, y, cell, row_height - 2,
                    detail::load_colour(share * static_cast<double>(row.tokens.size())));
      if (cell >= 34)
        svg.text(middle_of(e), y + 15, concat(std::lround(100 * share), '%'),
                 R"(text-anchor="middle" font-size="11")");
    }
  }
  for (Index e = 0; e < experts; e += ceil_div(experts, 16))
    svg.text(middle_of(e), bottom + 14, concat(e), R"(text-anchor="middle")");
  svg.text(left + width / 2, bottom + 34, "expert", R"(text-anchor="middle")");

  double x = left;
  for (const auto& [times_even, label] :
       {std::pair{0.0, "idle"}, {1.0, "an even share"}, {2.0, "twice that"}, {3.0, "three times or more"}}) {
    svg.rectangle(x, bottom + 48, 16, 16, detail::load_colour(times_even));
    svg.text(x + 22, bottom + 60, label);
    x += 135;
  }
  return svg.finish();
}

}  // namespace switchyard
