// What a capacity would do to router logits that were recorded from any model.
#pragma once

#include <bit>
#include <limits>
#include <utility>

#include <switchyard/routing/demand.hpp>

namespace switchyard {

/// One call of one layer.
class RecordedRouting {
 public:
  /// `logits` is [rows, experts]. Those of padding may be anything. −∞ marks an expert that cannot be chosen.
  RecordedRouting(Matrix<double> logits, TokenLayout layout, Context& context)
      : layout_(std::move(layout)), fewest_open_(logits.cols()) {
    require(layout_.tokens() > 0, "logits", "there is no real token");
    require_positive(logits.cols(), "logits", "the number of experts");
    require_shape(logits.shape(), {layout_.rows(), logits.cols()}, "logits", "a matrix");
    for (Index row = 0; row < logits.rows(); ++row) {
      Index open = logits.cols();
      for (double& logit : std::span(logits.row(row), logits.row(row + 1))) {
        if (std::bit_cast<std::uint64_t>(logit) != minus_infinity) continue;
        logit = kernels::hidden_score<double>;
        --open;
      }
      if (!layout_.is_real(row) || open >= fewest_open_) continue;
      fewest_open_ = open;
      narrowest_row_ = row;
    }
    router_.logits = std::move(logits);
    score_experts(router_, layout_, context);
  }

  [[nodiscard]] const TokenLayout& layout() const { return layout_; }

  [[nodiscard]] RoutingStatistics at(const Capacity& capacity, const RoutingOptions& options,
                                     Context& context) const {
    RoutingStatistics statistics;
    measure_routing(router_, plan_at(capacity, options, context), options.group, statistics, context);
    return statistics;
  }

  /// Adds this call's groups to `demand`.
  void add_to(Demand& demand, const RoutingOptions& options, Context& context) const {
    const RoutingPlan plan = plan_at(dropless(), options, context);
    const bool by_sequence = options.group == Group::sequence;
    for (Index group = 0; group < (by_sequence ? layout_.sequences() : 1); ++group) {
      const Range rows = by_sequence ? layout_.rows_of(group) : Range{0, layout_.rows()};
      List<Index> requests(plan.experts());
      Index choices = 0;
      for (Index choice = rows.begin * plan.top_k; choice < rows.end * plan.top_k; ++choice) {
        if (plan.wanted[choice] == no_expert) continue;
        ++requests[plan.wanted[choice]];
        ++choices;
      }
      demand.add_group(choices / plan.top_k, std::move(requests));
    }
  }

  /// The smallest factor, in hundredths, that drops at most `share` of the choices.
  [[nodiscard]] Capacity smallest_factor(double share, const RoutingOptions& options,
                                         Context& context) const {
    const StatisticsAt layer = [&](const Capacity& capacity) { return at(capacity, options, context); };
    return switchyard::smallest_factor({&layer, 1}, share);
  }

 private:
  static constexpr std::uint64_t minus_infinity = 0xFFF0'0000'0000'0000;  // as bits, for -ffast-math

  [[nodiscard]] RoutingPlan plan_at(const Capacity& capacity, RoutingOptions options,
                                    Context& context) const {
    options.validate(router_.logits.cols());
    const Index tried = std::min(options.top_k + options.reroute_rounds, router_.logits.cols());
    require(tried <= fewest_open_, "logits", "top_k and rerouting try ", tried, " experts, and row ",
            narrowest_row_, " has -inf for all but ", fewest_open_);
    require(options.scoring == Scoring::softmax && options.expert_groups == 1, "logits",
            "they are ranked as they are: record the values that your router ranks by");
    options.evaluation_capacity = capacity;
    RoutingPlan plan;
    plan_routing<double>(router_.logits, router_.probabilities, layout_, options, evaluation, plan, context);
    return plan;
  }

  TokenLayout layout_;
  Index fewest_open_;
  Index narrowest_row_ = 0;
  RouterPass<double> router_;
};

}  // namespace switchyard
