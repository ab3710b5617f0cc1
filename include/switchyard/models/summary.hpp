// What a model costs, from its shapes alone. Nothing is allocated.
#pragma once

#include <switchyard/models/encoder_decoder.hpp>

namespace switchyard {

struct ModelSummary {
  Index parameters = 0;
  Index expert_parameters = 0;
  Index active_parameters = 0;  ///< Those outside the experts, and top_k experts in each Switch layer.
  Index switch_layers = 0;
  /// Forward, in products with weights: 2 for each weight that the token meets. Attention scores add
  /// 4 · heads · d_kv for each key that it sees. Cross-attention's keys and values count for the input token.
  /// In a decoder-only model, an input token is one of the prompt, and skips the head.
  Index flops_per_input_token = 0;
  Index flops_per_output_token = 0;

  Index matrix_parameters = 0;  ///< Those that can be stored narrow,
  Index matrix_rows = 0;        ///< each row of which has a scale in int8.
  Index expert_rows = 0;        ///< Those of them that are the routed experts'.

  /// The weights' memory with matrices in `dtype`, and the rest in float32. int4 is for the experts, at 4.5
  /// bits with its scales, and int8 for the other matrices.
  [[nodiscard]] Index bytes_as(DType dtype) const {
    if (dtype == DType::int4)
      return bytes_as(DType::int8) - expert_parameters * 7 / 16 - expert_rows * size_of(DType::float32);
    const Index floats = parameters - matrix_parameters + (dtype == DType::int8 ? matrix_rows : 0);
    return matrix_parameters * size_of(dtype) + floats * size_of(DType::float32);
  }
};

/// With a partition, it counts that process's share.
inline ModelSummary summarize(const ModelOptions& options, const Partition& partition = {}) {
  const ModelWeights weights = share_of(ModelWeights::declare(options), partition);
  ModelSummary summary;
  for_each_parameter(weights, [&](const Parameter& parameter, const Tensor& tensor) {
    summary.parameters += tensor.size();
    if (parameter.expert >= 0) summary.expert_parameters += tensor.size();
    if (!parameter.is_narrowable()) return;
    summary.matrix_parameters += tensor.size();
    summary.matrix_rows += tensor.rows();
    if (parameter.expert >= 0) summary.expert_rows += tensor.rows();
  });
  summary.active_parameters = summary.parameters - summary.expert_parameters;
  summary.flops_per_output_token = 2 * weights.head().size();
  for (const Side side : {Side::encoder, Side::decoder}) {
    Index& flops = side == Side::encoder ? summary.flops_per_input_token : summary.flops_per_output_token;
    for (const BlockWeights& block : weights.stack(side).blocks) {
      Index network = count_parameters(block.dense);
      if (block.is_sparse()) {
        const Index first_own = partition.experts.of(block.sparse.experts.size()).begin;
        network = options.block.routing.top_k * count_parameters(block.sparse.experts[first_own]);
        summary.active_parameters += network;
        network += count_parameters(block.sparse.shared);
        ++summary.switch_layers;
      }
      const AttentionWeights& cross = block.cross_attention;
      flops += 2 * (count_parameters(block.self_attention) + cross.q.size() + cross.o.size() + network +
                    block.sparse.router.weight.size());
      summary.flops_per_input_token += 2 * (cross.k.size() + cross.v.size());
    }
  }
  if (options.decoder_only)
    summary.flops_per_input_token = summary.flops_per_output_token - 2 * weights.head().size();
  return summary;
}

}  // namespace switchyard
