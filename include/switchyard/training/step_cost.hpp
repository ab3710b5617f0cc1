// What one training step costs the busiest rank, from shapes alone. Token counts assume even routing and no
// drops.
#pragma once

#include <switchyard/core/distributed/parallel_layout.hpp>
#include <switchyard/models/summary.hpp>
#include <switchyard/training/optimizer.hpp>

namespace switchyard {

struct StepShape {
  Index batch_size = 16;  ///< Over all ranks.
  Index input_length = 512;
  Index target_length = 114;     ///< A decoder-only model reads both as one sequence.
  DType dtype = DType::float32;  ///< Of activations: float32, bfloat16 or float64.
};

/// In bytes.
struct StepCost {
  double weights = 0;  ///< The master weights, and their bfloat16 copy if there is one.
  double gradients = 0;
  double optimizer = 0;
  double activations = 0;  ///< Saved for the backward pass, with the logits that are held at once.

  double gradient_sums = 0;  ///< Summed over the ranks that hold the same weights.
  double model_sums = 0;     ///< Activations and their gradients, summed over the model group.
  double tokens_sent = 0;    ///< To other ranks' experts and back, forward and backward.

  [[nodiscard]] double memory() const { return weights + gradients + optimizer + activations; }
};

inline StepCost step_cost(const ModelOptions& options, const OptimizerOptions& optimizer,
                          const StepShape& step, const ParallelLayout& layout = {}) {
  require_positive(step.batch_size, "step_cost", "the batch size");
  checked_product(step.batch_size, layout.ranks());
  require_positive(step.input_length, "step_cost", "the input length");
  require_positive(step.target_length, "step_cost", "the target length");
  const double scalar = as_double(size_of(step.dtype));
  const double real = std::max(scalar, 4.0);
  const Index last_rank = layout.ranks() - 1;  // where a split is uneven, its part is the larger
  const Partition partition = layout.partition(last_rank);
  const BlockOptions& block = options.block;
  require(block.experts.value_or(layout.expert) >= layout.expert, "expert parallelism", layout.expert,
          " processes need at least as many experts, got ", block.experts.value_or(0));

  StepCost cost;
  const ModelWeights whole = ModelWeights::declare(options);
  for_each_piece(whole, partition, [&](const Parameter& parameter, const Piece& piece) {
    const double size = as_double(piece.size());
    cost.weights += size * (real + (scalar < real && parameter.is_narrowable() ? scalar : 0));
    cost.gradients += size * real;
    cost.optimizer += (optimizer.values_for(piece) - 2 * size) * real;
    if ((parameter.expert >= 0 ? layout.data : layout.data * layout.expert) > 1)
      cost.gradient_sums += size * real;
  });

  const double sequences = as_double(layout.sequences(last_rank).of(step.batch_size).size());
  const double inputs = options.decoder_only ? 0 : sequences * as_double(step.input_length);
  const double targets = sequences * (as_double(step.input_length) + as_double(step.target_length)) - inputs;
  const double d = as_double(block.d_model);
  const Index kv_heads = block.attention.kv_heads.value_or(block.heads);
  const double key_width = as_double(partition.model.of(kv_heads).size() * block.d_kv);
  const double inner = key_width * as_double(block.heads) / as_double(kv_heads);
  const double kept_hidden = is_gated(block.activation) ? 3 : block.activation == Activation::relu ? 1 : 2;
  const auto hidden = [&](Index d_ff) { return kept_hidden * as_double(partition.model.of(d_ff).size()); };
  double summed_rows = inputs;  // the gradient of the encoder's output
  for (const Side side : {Side::encoder, Side::decoder}) {
    const double tokens = side == Side::encoder ? inputs : targets;
    const double attentions = options.block_on(side).cross_attention ? 2 : 1;
    const double seen = side == Side::encoder ? tokens : tokens + inputs;
    cost.activations += tokens * 2 * d * scalar;
    for (Index i = 0; i < options.stack(side).blocks; ++i) {
      cost.activations +=
          scalar * (tokens * ((attentions + 1) * 2 * d + attentions * 2 * inner) + seen * 2 * key_width);
      summed_rows += 2 * attentions * tokens;
      // A dense network, or a shared expert
      const Index dense_d_ff = options.is_sparse(side, i) ? block.shared_d_ff : block.d_ff;
      cost.activations += scalar * tokens * hidden(dense_d_ff);
      summed_rows += dense_d_ff > 0 ? 2 * tokens : 0;
      if (!options.is_sparse(side, i)) continue;
      const double rows = tokens * as_double(block.routing.top_k);
      cost.activations += tokens * (d + 2 * as_double(*block.experts)) * real +
                          rows * (2 * d + hidden(block.expert_d_ff.value_or(block.d_ff))) * scalar;
      summed_rows += 2 * rows;
      cost.tokens_sent += 4 * rows * d * scalar * (1 - 1 / as_double(layout.expert));
    }
  }
  cost.activations +=
      std::min(targets * as_double(options.vocabulary), as_double(logits_at_once(options.vocabulary))) * real;
  if (layout.model > 1) cost.model_sums = summed_rows * d * real;
  return cost;
}

/// What a pass holds. Without a backward pass, all blocks share the memory of one.
inline double activation_bytes(const ModelOptions& options, const StepShape& step, Keep keep,
                               const ParallelLayout& layout) {
  const Index sharing = keep == Keep::results ? options.encoder.blocks + options.decoder.blocks : 1;
  return step_cost(options, {}, step, layout).activations / as_double(sharing);
}

}  // namespace switchyard
