// Refuses at once batches that could not fit in memory.
#pragma once

#include <algorithm>

#include <switchyard/training/data/dataset.hpp>
#include <switchyard/training/step_cost.hpp>

namespace switchyard::detail {

/// It judges by a few examples. Of `calls`, all hold their tokens at the same time, and one its activations.
/// Those count where the model's options have an activation_bytes().
template <class Model>
void require_memory_for_batches(const Model& model, const Dataset& data, Index batch_size, Index calls,
                                Keep keep, Context& context) {
  const Index examples = std::min<Index>(data.size, 16);
  if (examples == 0 || batch_size == 0) return;
  Batch sample;
  for (Index i = 0; i < examples; ++i) data.add(even_part(data.size, examples, i).begin, {}, sample);
  const auto mean_length = [&](const TokenSequences& side) {
    return std::max<Index>(1, side.layout.rows() / examples);
  };
  const StepShape step{batch_size, mean_length(sample.inputs), mean_length(sample.decoder_inputs),
                       dtype_of<typename Model::Scalar>()};
  const ParallelLayout layout = ParallelLayout::of(context);
  constexpr double token_bytes = 24;  // an id and its place
  double bytes = token_bytes * as_double(calls) * as_double(layout.sequences(0).of(batch_size).size()) *
                 as_double(step.input_length + step.target_length);
  if constexpr (requires { activation_bytes(model.options(), step, keep, layout); })
    bytes += activation_bytes(model.options(), step, keep, layout);
  require_memory(bytes, concat("batches of ", batch_size, " sequences",
                               calls > 1 ? concat(", ", calls, " to a step,") : ""));
}

}  // namespace switchyard::detail
