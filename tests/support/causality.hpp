// Finds out whether a decoder's logits can tell anything of later labels.
#pragma once

#include <switchyard/models/encoder_decoder.hpp>

#include "support/small_training.hpp"
#include "support/values.hpp"

namespace switchyard::test {

/// Each way to route under a capacity that binds.
inline List<RoutingOptions> every_routing(Group group) {
  List<RoutingOptions> all{{},
                           {.top_k = 2},
                           {.top_k = 3, .renormalize = true},
                           {.reroute_rounds = 1},
                           {.reroute_rounds = 4},
                           {.priority = Priority::probability},
                           {.top_k = 2, .priority = Priority::probability},
                           {.priority = Priority::probability, .reroute_rounds = 2},
                           {.top_k = 2, .fixed_shape = true}};
  for (RoutingOptions& routing : all) {
    routing.capacity = factor(0.8);
    routing.group = group;
  }
  return all;
}

/// Changes the second half of the labels of one sequence after another, and counts the trials in which that
/// moves the logits of its first half. Processes that share a batch each count their own sequences.
inline Index count_leaks(const RoutingOptions& routing, const Mode& mode, Context& context) {
  constexpr Index sequences = 4;
  constexpr Index half = 16;
  ModelOptions options = small_model();
  options.block.routing = routing;
  const Partition partition = Partition::of(context);
  const EncoderDecoder<double> model(
      options, initialized<double>(ModelWeights::declare(options), {}, context, partition), partition);
  const Range own = own_sequences(sequences, context);
  const auto logits_of_first_half = [&](Index trial, Index version) {
    const Index changed = trial % sequences;
    Batch batch;
    batch.clear(own.begin);
    for (Index s = own.begin; s < own.end; ++s) {
      List<Token> labels(2 * half);
      for (Index i = 0; i < labels.size(); ++i)
        labels[i] =
            2 + RandomStream(7).at(trial).at(s).at(s == changed && i >= half ? version : 0).below(10, i);
      batch.add(List<Token>{3, 4 + s, 5}, labels);
    }
    ModelPass<double> pass;
    model.forward(batch, mode, pass, context);
    if (changed < own.begin || changed >= own.end) return Values();
    const Index first = (changed - own.begin) * 2 * half;
    return values_of(pass.logits.view().slice({first, first + half}));
  };
  // The order of MPI's sums depends on a row's place among its expert's, which later tokens can move.
  const double rounding = partition.model.count > 1 ? 1e-12 : 0;
  Index leaks = 0;
  for (Index trial = 0; trial < 24; ++trial) {
    const Values before = logits_of_first_half(trial, 0);
    const Values after = logits_of_first_half(trial, 1);
    leaks += !before.empty() && difference(after, before) > rounding ? 1 : 0;
  }
  return leaks;
}

}  // namespace switchyard::test
