// A small decoder-only model with every option of today's families, and texts for it.
#pragma once

#include <switchyard/models/decoder_only.hpp>

namespace switchyard::test {

inline ModelOptions small_decoder(QueryKeyNorm norm = QueryKeyNorm::each_head) {
  ModelOptions options = decoder_only_options(
      12,
      {.d_model = 6,
       .d_ff = 7,
       .heads = 8,
       .d_kv = 2,
       .experts = 6,
       .routing = {.capacity = factor(0.9),
                   .top_k = 2,
                   .renormalize = true,
                   .z_weight = 0.1,
                   .gate_scale = 1.5,
                   .scoring = Scoring::sigmoid,
                   .selection_bias = true,
                   .expert_groups = 3,
                   .top_groups = 2},
       .dropout = 0.1,
       .attention =
           {.kv_heads = 4, .rotary_base = 20, .window = 4, .biases = AttentionBiases::all, .norm = norm},
       .expert_d_ff = 5,
       .shared_d_ff = 4,
       .shared_gate = true,
       .residual_multiplier = 0.6},
      2);
  options.decoder.sparse = List<Index>{1};
  options.embedding_multiplier = 1.7;
  options.logits_divisor = 1.3;
  return options;
}

inline List<Token> random_text(Index length, Index seed) {
  List<Token> text(length);
  for (Index i = 0; i < length; ++i) text[i] = 2 + RandomStream(5).at(seed).below(10, i);
  return text;
}

}  // namespace switchyard::test
