// A run's steps, averaged into a bounded number of stretches, and the plots that are drawn from them.
#pragma once

#include <algorithm>
#include <string>

#include <switchyard/io/plots/heat_map.hpp>
#include <switchyard/io/plots/line_plot.hpp>
#include <switchyard/training/runs/evaluate.hpp>

namespace switchyard {

/// For each Switch layer, the tokens whose first choice was each expert.
inline List<TokenCounts> expert_demand(const ModelRouting& routing) {
  List<TokenCounts> rows;
  for (const LayerRouting& layer : routing.layers) rows.push_back({layer.name(), layer.statistics.demand});
  return rows;
}

/// The first choices of a layer's busiest expert, over an even share: the capacity factor that would drop
/// none of them, were they one group. It is the mean over the layers.
inline double busiest_expert(const List<TokenCounts>& layers) {
  double sum = 0;
  for (const TokenCounts& layer : layers) {
    const double all = std::max(1.0, std::accumulate(layer.tokens.begin(), layer.tokens.end(), 0.0));
    sum += static_cast<double>(std::ranges::max(layer.tokens) * layer.tokens.size()) / all;
  }
  return layers.empty() ? 0 : sum / static_cast<double>(layers.size());
}

class History {
 public:
  struct Stretch {
    Index last_step = 0;
    Index steps = 0;
    double loss = 0;  ///< Summed over the steps, as is the next.
    double dropped_share = 0;
    List<TokenCounts> demand{};

    Stretch& operator+=(const Stretch& later) {
      last_step = later.last_step;
      steps += later.steps;
      loss += later.loss;
      dropped_share += later.dropped_share;
      demand.resize(later.demand.size());
      for (Index layer = 0; layer < demand.size(); ++layer) {
        const TokenCounts& added = later.demand[layer];
        demand[layer].name = added.name;
        demand[layer].tokens.resize(added.tokens.size());
        for (Index e = 0; e < added.tokens.size(); ++e) demand[layer].tokens[e] += added.tokens[e];
      }
      return *this;
    }
  };

  void add_step(Index step, double loss, double dropped_share, List<TokenCounts> demand) {
    constexpr Index most_stretches = 160;
    if (stretches_.empty() || stretches_.back().steps == length_) {
      if (stretches_.size() == most_stretches) {
        stretches_ = merged(2);
        length_ *= 2;
      }
      stretches_.emplace_back();
    }
    stretches_.back() += {step, 1, loss, dropped_share, std::move(demand)};
  }
  void add_heldout(Index step, double loss) { heldout_.push_back({static_cast<double>(step), loss}); }

  [[nodiscard]] const List<Point>& heldout_loss() const { return heldout_; }
  [[nodiscard]] List<Point> loss() const { return means(&Stretch::loss, 1); }
  [[nodiscard]] List<Point> dropped_percent() const { return means(&Stretch::dropped_share, 100); }
  [[nodiscard]] List<Point> busiest() const {
    List<Point> points;
    for (const Stretch& stretch : stretches_)
      points.push_back({static_cast<double>(stretch.last_step), busiest_expert(stretch.demand)});
    return points;
  }

  /// The run in at most `count` stretches.
  [[nodiscard]] List<Stretch> in_stretches(Index count) const {
    return merged(ceil_div(stretches_.size(), count));
  }

 private:
  [[nodiscard]] List<Stretch> merged(Index run) const {
    List<Stretch> fewer;
    for (Index i = 0; i < stretches_.size(); ++i) {
      if (i % run == 0) fewer.emplace_back();
      fewer.back() += stretches_[i];
    }
    return fewer;
  }

  [[nodiscard]] List<Point> means(double Stretch::* sum, double scale) const {
    List<Point> points;
    for (const Stretch& stretch : stretches_) {
      points.push_back({static_cast<double>(stretch.last_step),
                        scale * stretch.*sum / static_cast<double>(stretch.steps)});
    }
    return points;
  }

  List<Stretch> stretches_;
  Index length_ = 1;
  List<Point> heldout_;
};

inline LinePlot loss_plot(std::string title, List<Series> series) {
  return {std::move(title), "step", "cross-entropy (nats a token)", std::move(series)};
}

inline LinePlot drops_plot(std::string title, List<Series> series) {
  return {std::move(title), "step", "dropped tokens (%)", std::move(series), true};
}

}  // namespace switchyard
