// What a capacity costs a model that is trained already. All settings meet the same batches, and are compared
// batch by batch.
#pragma once

#include <string>

#include <switchyard/routing/demand.hpp>
#include <switchyard/training/capacity/capacity_run.hpp>

namespace switchyard {

/// One capacity, spent in another way than the model's own.
struct CapacityVariant {
  std::string name;
  CapacityRun run;
  Estimate change{};         ///< In loss, from the model's own way at that capacity.
  List<Capacity> factors{};  ///< Of each layer, where they differ.
};

struct CapacityStudy {
  List<CapacityRun> runs{};
  /// The demand on each Switch layer where nothing is dropped. Empty under rerouting, whose drops it cannot
  /// tell.
  List<StatisticsAt> layers{};
  List<CapacityVariant> fillings{};
  List<CapacityVariant> uneven{};
};

namespace detail {

template <ActivationScalar Scalar>
class CapacityProbe {
 public:
  CapacityProbe(EncoderDecoder<Scalar> model, const Dataset& data, Index batch_size,
                const CapacitySweep& sweep, Context& context)
      : model_(std::move(model)),
        own_(model_.options()),
        batch_size_(batch_size),
        sweep_(sweep),
        context_(context) {
    std::tie(data_, examples_) = in_whole_batches(data, batch_size, sweep.evaluation_examples);
  }

  /// Each capacity in the model's own way.
  CapacityStudy compare_capacities() {
    List<CapacityRun> runs;
    for (const Capacity& capacity : sweep_.with_baseline()) {
      announce(capacity.label());
      const ModelOptions options = at_capacity(own_, capacity);
      const List<Evaluation> calls = calls_under(options, batch_size_);
      runs.push_back(run_of(calls, options, capacity));
      if (runs.back().is_dropless()) dropless_calls_ = calls;
    }
    CapacityStudy study{against_dropless(std::move(runs), sweep_)};
    Batch timed;
    const Range own = own_sequences(batch_size_, context_);
    timed.clear(own.begin);
    for (Index i = own.begin; i < own.end; ++i) data_.add(i, RandomStream(0).at(i), timed);
    announce("timing each");
    StepTimes::in_turns(study.runs.size(), context_, [&](Index i) {
      study.runs[i].times.add_evaluation_turn(model_, at_capacity(own_, study.runs[i].capacity), timed,
                                              context_);
    });
    return study;
  }

  /// The rest of a study. A capacity that turns no token away is the same in any way.
  void compare_variants(CapacityStudy& study) {
    const bool reroutes = own_.block.routing.reroute_rounds > 0;
    if (!reroutes) study.layers = demand();
    for (const CapacityRun& run : study.runs) {
      if (run.is_dropless() || (run.heldout.routing.pooled().dropped() == 0 && !reroutes)) continue;
      for (const auto& [name, options] : other_fillings(at_capacity(own_, run.capacity)))
        study.fillings.push_back(variant(name, options, run));
      if (study.layers.size() <= 1 || run.capacity.kind() != Capacity::Kind::factor) continue;
      const List<Capacity> factors = spread_slots(study.layers, run.capacity);
      ModelOptions options = at_capacity(own_, run.capacity);
      options.set_capacities(factors);
      study.uneven.emplace_back(variant("uneven", options, run)).factors = factors;
    }
  }

 private:
  void announce(const std::string& what) const {
    if (sweep_.on_evaluation) sweep_.on_evaluation(what);
  }

  List<Evaluation> calls_under(const ModelOptions& options, Index batch_size) {
    model_.set_options(options);
    List<Evaluation> calls;
    const Evaluation all = evaluate(model_, data_, batch_size, context_, examples_,
                                    [&](const Evaluation& call) { calls.push_back(call); });
    require(is_finite(all.cross_entropy.sum), "capacity",
            "the loss is not finite: check the model's weights");
    return calls;
  }

  static CapacityRun run_of(const List<Evaluation>& calls, const ModelOptions& options,
                            const Capacity& capacity) {
    CapacityRun run{.capacity = capacity,
                    .group = options.block.routing.group,
                    .looks_ahead = options.decoder_looks_ahead()};
    for (const Evaluation& call : calls) {
      run.heldout += call;
      run.losses.push_back(call.cross_entropy);
    }
    return run;
  }

  CapacityVariant variant(const std::string& name, const ModelOptions& options, const CapacityRun& usual) {
    announce(concat(usual.capacity.label(), ", ", name));
    CapacityVariant made{name, run_of(calls_under(options, batch_size_), options, usual.capacity)};
    List<CrossEntropy> baseline;
    for (const Evaluation& call : dropless_calls_) baseline.push_back(call.cross_entropy);
    made.run.cost = added_loss(made.run.losses, baseline);
    made.change = added_loss(made.run.losses, usual.losses);
    return made;
  }

  /// A call is one group. Where sequences are the groups, that takes another pass.
  List<StatisticsAt> demand() {
    const List<Evaluation> calls = own_.block.routing.group == Group::sequence
                                       ? calls_under(at_capacity(own_, dropless()), 1)
                                       : dropless_calls_;
    List<StatisticsAt> layers;
    for (Index i = 0; i < calls[0].routing.layers.size(); ++i) {
      Demand layer;
      for (const Evaluation& call : calls)
        layer.add_group(call.routing.layers[i].statistics.tokens, call.routing.layers[i].statistics.requests);
      layers.emplace_back(std::move(layer));
    }
    return layers;
  }

  /// With one choice and no rerouting, rounds change nothing, and a gate ranks as its probability does.
  static List<std::pair<std::string, ModelOptions>> other_fillings(const ModelOptions& own) {
    const RoutingOptions& routing = own.block.routing;
    const bool has_rounds = routing.top_k > 1 || routing.reroute_rounds > 0;
    const RoutingOptions last =
        own.block_on(own.switch_layers(Side::decoder) > 0 ? Side::decoder : Side::encoder)
            .switch_options()
            .routing;
    List<std::pair<std::string, ModelOptions>> others;
    const auto add = [&](const char* name, Filling filling, Priority priority) {
      ModelOptions options = own;
      options.block.routing.filling = filling;
      options.block.routing.priority = priority;
      if (priority != last.priority || options.block.routing.looks_ahead() != last.looks_ahead())
        others.emplace_back(name, options);
    };
    add("token by token", Filling::causal, Priority::position);
    if (has_rounds) add("first choices first", Filling::look_ahead, Priority::position);
    add("surest tokens first", Filling::look_ahead, Priority::probability);
    if (routing.top_k > 1) add("largest gates", Filling::look_ahead, Priority::gate);
    return others;
  }

  EncoderDecoder<Scalar> model_;
  ModelOptions own_;
  Dataset data_;
  Index examples_ = 0;
  Index batch_size_;
  const CapacitySweep& sweep_;
  Context& context_;
  List<Evaluation> dropless_calls_;
};

}  // namespace detail

/// Evaluates a trained model at each capacity, in the groups that its options name. Speeds are of forward
/// passes.
template <ActivationScalar Scalar>
List<CapacityRun> sweep_evaluation_capacity(EncoderDecoder<Scalar> model, const Dataset& data,
                                            Index batch_size, const CapacitySweep& sweep, Context& context) {
  return detail::CapacityProbe<Scalar>(std::move(model), data, batch_size, sweep, context)
      .compare_capacities()
      .runs;
}

/// The same, and then each capacity under the other ways of filling slots, and spread unevenly over the
/// layers.
template <ActivationScalar Scalar>
CapacityStudy study_trained_model(EncoderDecoder<Scalar> model, const Dataset& data, Index batch_size,
                                  const CapacitySweep& sweep, Context& context) {
  detail::CapacityProbe<Scalar> probe(std::move(model), data, batch_size, sweep, context);
  CapacityStudy study = probe.compare_capacities();
  probe.compare_variants(study);
  return study;
}

}  // namespace switchyard
