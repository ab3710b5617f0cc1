// A decoder-only model's options as config.json, under the family whose class in transformers computes the
// same.
#pragma once

#include <switchyard/io/families/decoder_read.hpp>
#include <switchyard/io/folders/own_settings.hpp>
#include <switchyard/io/folders/special_ids.hpp>
#include <switchyard/models/batch.hpp>

namespace switchyard::detail {

/// As much of `options` as the family has keys for. transformers 4 and 5 both read these spellings.
inline nlohmann::json decoder_keys(const DecoderTable& table, const ModelOptions& options) {
  const BlockOptions& block = options.block;
  const AttentionForm& attention = block.attention;
  const nlohmann::json known = default_keys(table);
  std::vector<Index> dense;
  for (Index i = 0; i < options.decoder.blocks; ++i) {
    if (!options.is_sparse(Side::decoder, i)) dense.push_back(i);
  }
  const nlohmann::json all = {
      {"vocab_size", options.vocabulary},
      {"hidden_size", block.d_model},
      {"intermediate_size", block.d_ff},
      {"num_hidden_layers", options.decoder.blocks},
      {"num_attention_heads", block.heads},
      {"num_key_value_heads", attention.kv_heads.value_or(block.heads)},
      {"hidden_act", "silu"},
      {"rms_norm_eps", block.norm_epsilon},
      {"rope_theta", attention.rotary_base.value_or(1)},
      {"max_position_embeddings", options.max_positions.value_or(longest_sequence)},
      {"sliding_window", option_json(attention.window)},
      {"attention_bias", attention.biases == AttentionBiases::all},
      {"qkv_bias", attention.biases == AttentionBiases::qkv},
      {"attention_dropout", attention.dropout.value_or(0)},
      {"attention_multiplier", attention.score_scale(block.d_kv)},
      {"embedding_multiplier", options.embedding_multiplier},
      {"residual_multiplier", block.residual_multiplier},
      {"logits_scaling", options.logits_divisor},
      {"tie_word_embeddings", options.tied_head},
      {table.experts_key, block.experts.value_or(table.has_key("mlp_only_layers") ? 0 : 1)},
      {"num_experts_per_tok", block.routing.top_k},
      {"norm_topk_prob", block.routing.renormalize},
      {"moe_intermediate_size", block.expert_d_ff.value_or(block.d_ff)},
      {"shared_expert_intermediate_size", std::max<Index>(block.shared_d_ff, 1)},
      {"decoder_sparse_step", 1},
      {"mlp_only_layers", dense}};
  nlohmann::json config = special_ids_json(options.tokens, true);
  for (const auto& item : all.items()) {
    if (known.contains(item.key())) config[item.key()] = item.value();
  }
  if (block.d_kv != block.d_model / block.heads) config["head_dim"] = block.d_kv;
  config["model_type"] = table.model_type;
  if (table.architecture != nullptr) config["architectures"] = {table.architecture};
  return config;
}

/// Under the first family that reads back as the same model, or else the last, which is our own.
/// `needs_own_type` is for weights that transformers cannot read.
inline nlohmann::json decoder_config(ModelOptions options, bool needs_own_type) {
  options.max_positions = options.max_positions.value_or(longest_sequence);
  nlohmann::json config;
  for (const DecoderTable& table : decoder_tables) {
    if (!table.loads_whole) continue;
    config = decoder_keys(table, options);
    const ModelOptions said = read_decoder_keys(table, {config, "config.json"});
    config["switchyard"] = own_settings(options, said);
    if (!needs_own_type && !config["switchyard"].contains("options") &&
        have_same_gates(said.block.routing, options.block.routing) &&
        said.switch_layers(Side::decoder) == options.switch_layers(Side::decoder))
      break;
  }
  return config;
}

}  // namespace switchyard::detail
