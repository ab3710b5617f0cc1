// What a capacity would do to router logits that were recorded from any model.
#pragma once

#include <utility>

#include <switchyard/routing/statistics.hpp>

namespace switchyard {

/// All the logits count as one call.
class RecordedRouting {
 public:
  /// `logits` is [rows, experts]. Those of padding may be anything.
  RecordedRouting(Matrix<double> logits, TokenLayout layout, Context& context,
                  Scoring scoring = Scoring::softmax)
      : layout_(std::move(layout)) {
    require(layout_.tokens() > 0, "logits", "there is no real token");
    require_positive(logits.cols(), "logits", "the number of experts");
    require_shape(logits.shape(), {layout_.rows(), logits.cols()}, "logits", "a matrix");
    router_.logits = std::move(logits);
    router_.scoring = scoring;
    score_experts(router_, layout_, context);
  }

  [[nodiscard]] RoutingStatistics at(const Capacity& capacity, RoutingOptions options,
                                     Context& context) const {
    require(options.scoring == router_.scoring, "logits", "they were scored by ", name_of(router_.scoring),
            ", and the options ask for ", name_of(options.scoring));
    options.evaluation_capacity = capacity;
    RoutingPlan plan;
    plan_routing<double>(router_.logits, router_.scores(), layout_, options, evaluation, plan, context);
    RoutingStatistics statistics;
    measure_routing(router_, plan, options.group, statistics, context);
    return statistics;
  }

  /// The smallest factor, in hundredths, that drops at most `share` of the choices.
  [[nodiscard]] Capacity smallest_factor(double share, const RoutingOptions& options,
                                         Context& context) const {
    require_fraction(share, "smallest_factor", "the share of drops");
    const auto in_hundredths = [](Index count) { return factor(static_cast<double>(count) / 100); };
    // More slots never serve fewer tokens, and at a factor of `experts` each expert has room for all.
    Index too_small = 0;
    Index enough = 100 * router_.logits.cols();
    while (enough - too_small > 1) {
      const Index middle = (too_small + enough) / 2;
      (at(in_hundredths(middle), options, context).dropped_share() <= share ? enough : too_small) = middle;
    }
    return in_hundredths(enough);
  }

 private:
  TokenLayout layout_;
  RouterPass<double> router_;
};

}  // namespace switchyard
