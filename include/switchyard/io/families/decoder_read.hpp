// A decoder-only model's options, from the keys of its config.json.
#pragma once

#include <switchyard/io/families/decoder_table.hpp>

namespace switchyard::detail {

/// The family's keys alone, each with the value of `config` or else its default.
inline JsonObject family_keys(const DecoderTable& table, const JsonObject& config) {
  nlohmann::json keys = default_keys(table);
  for (const auto& item : config.values().items()) {
    if (keys.contains(item.key())) keys[item.key()] = item.value();
  }
  for (const char* other : {"num_experts", "num_local_experts"}) {
    if (!config.has(table.experts_key) && config.has(other)) keys[table.experts_key] = config.at(other);
  }
  // In transformers, the older key replaces the newer one as a whole.
  const char* rope =
      config.has("rope_scaling") && !config.at("rope_scaling").empty() ? "rope_scaling" : "rope_parameters";
  if (config.has(rope) && config.object(rope).has("rope_theta"))
    keys["rope_theta"] = config.object(rope).at("rope_theta");
  return {keys, config.source()};
}

/// Refuses `key` if it is there with another value than the one that we compute.
inline void require_value(const JsonObject& config, const std::string& key, const nlohmann::json& value,
                          std::string_view what_else) {
  if (config.has(key) && config.at(key) != value)
    config.refuse(key, concat(value, ", since ", what_else, " is not implemented"));
}

inline void require_plain_attention(const DecoderTable& table, const JsonObject& config) {
  for (const char* rope : {"rope_scaling", "rope_parameters"}) {
    if (!config.has(rope)) continue;
    for (const char* key : {"rope_type", "type"})
      require_value(config.object(rope), key, "default", "RoPE scaling");
    require_value(config.object(rope), "partial_rotary_factor", 1, "RoPE on part of a head");
    for (const nlohmann::json& value : config.at(rope)) {
      if (value.is_object()) config.refuse(rope, "the same for all layers");
    }
  }
  require_value(config, "partial_rotary_factor", 1, "RoPE on part of a head");
  require_value(config, "is_causal", true, "attention to later tokens");
  require_value(config, "clip_qkv", nullptr, "clipping");
  require_value(config, "use_sliding_window", false, "this family's window");
  // transformers' cache would apply a window that such a model's mask does not.
  if (!table.has_key("sliding_window") && !table.has_window_switch)
    require_value(config, "sliding_window", nullptr, "this family's window");
  require_value(config, "per_layer_config", nlohmann::json::object(), "a setting for each block");
  if (!config.has("layer_types")) return;
  for (const nlohmann::json& type : config.at("layer_types")) {
    if (type != "full_attention") config.refuse("layer_types", "full_attention throughout");
  }
}

/// transformers reads these keys and we read our own, so a folder that was edited in one place only would
/// be two different models.
inline void require_same_gates(const JsonObject& config, const BlockOptions& block) {
  const auto require_same = [&](const char* key, const nlohmann::json& own, const char* own_key) {
    if (block.experts && config.has(key) && config.at(key) != own)
      config.refuse(key, concat(own, ", as switchyard.routing.", own_key, " is: change both"));
  };
  if (!config.has("switchyard")) return;
  require_same("num_experts_per_tok", block.routing.top_k, "top_k");
  require_same("norm_topk_prob", block.routing.renormalize, "renormalize");
}

inline std::optional<Index> find_size(const JsonObject& keys, const std::string& key) {
  return keys.has(key) ? std::optional(read_size(keys, key, 1)) : std::nullopt;
}

inline Index required_size(const JsonObject& keys, const std::string& key) {
  return read_size(keys, key, keys.get<Index>(key));
}

/// The feed-forward sublayers. These checkpoints were trained dropless, and load with no jitter and no
/// balancing loss.
inline BlockOptions read_networks(const DecoderTable& table, const JsonObject& keys) {
  if (keys.at("hidden_act") != "swish") require_value(keys, "hidden_act", "silu", "another activation");
  BlockOptions block{.d_model = required_size(keys, "hidden_size"),
                     .d_ff = required_size(keys, "intermediate_size"),
                     .activation = Activation::swiglu};
  if (table.has_key("mlp_only_layers") && keys.at(table.experts_key) == 0) return block;
  block.experts = required_size(keys, table.experts_key);
  block.expert_d_ff = find_size(keys, "moe_intermediate_size");
  block.routing = {.capacity = dropless(),
                   .top_k = required_size(keys, "num_experts_per_tok"),
                   .renormalize = keys.get<bool>("norm_topk_prob", !table.has_key("norm_topk_prob")),
                   .jitter = 0,
                   .balance_weight = 0,
                   .gate_scale = keys.get<double>("routed_scaling_factor", 1),
                   .scoring = table.scoring,
                   .selection_bias = table.scoring == Scoring::sigmoid,
                   .expert_groups = read_size(keys, "n_group", 1),
                   .top_groups = read_size(keys, "topk_group", 1)};
  block.shared_gate = keys.has("shared_expert_intermediate_size");
  if (block.shared_gate) block.shared_d_ff = required_size(keys, "shared_expert_intermediate_size");
  if (keys.get<Index>("n_shared_experts", 0) != 0)
    block.shared_d_ff = required_size(keys, "n_shared_experts") * block.expert_d_ff.value_or(block.d_ff);
  return block;
}

inline void read_attention(const DecoderTable& table, const JsonObject& keys, BlockOptions& block) {
  block.heads = required_size(keys, "num_attention_heads");
  block.d_kv = find_size(keys, "head_dim").value_or(block.d_model / block.heads);
  const auto dropout = keys.get<double>("attention_dropout", 0);
  block.attention = {.kv_heads = find_size(keys, "num_key_value_heads"),
                     .rotary_base = keys.get<double>("rope_theta"),
                     .divides_scores = !keys.has("attention_multiplier"),
                     .score_multiplier = keys.get<double>("attention_multiplier", 1),
                     .window = find_size(keys, "sliding_window"),
                     .biases = keys.get<bool>("attention_bias", false) ? AttentionBiases::all
                               : keys.get<bool>("qkv_bias", false)     ? AttentionBiases::qkv
                                                                       : AttentionBiases::none,
                     .norm = table.query_key_norm,
                     .dropout = dropout != 0 ? std::optional(dropout) : std::nullopt};
}

inline StackOptions read_stack(const JsonObject& keys, bool has_experts) {
  StackOptions stack{required_size(keys, "num_hidden_layers"), List<Index>()};
  if (stack.blocks > most_blocks) keys.refuse("num_hidden_layers", concat("at most ", most_blocks));
  const Index step = read_size(keys, "decoder_sparse_step", 1);
  const nlohmann::json dense =
      keys.has("mlp_only_layers") ? keys.at("mlp_only_layers") : nlohmann::json::array();
  if (!dense.is_array() || !std::ranges::all_of(dense, is_index))
    keys.refuse("mlp_only_layers", "a list of block numbers");
  for (Index i = 0; i < stack.blocks && has_experts; ++i) {
    if ((i + 1) % step == 0 && !std::ranges::contains(dense, nlohmann::json(i))) stack.sparse->push_back(i);
  }
  return stack;
}

/// Without the special ids and the `switchyard` key.
inline ModelOptions read_decoder_keys(const DecoderTable& table, const JsonObject& config) {
  const JsonObject keys = family_keys(table, config);
  BlockOptions block = read_networks(table, keys);
  read_attention(table, keys, block);
  block.norm_epsilon = keys.get<double>("rms_norm_eps");
  block.residual_multiplier = keys.get<double>("residual_multiplier", 1);
  return {.vocabulary = required_size(keys, "vocab_size"),
          .block = block,
          .decoder = read_stack(keys, block.experts.has_value()),
          .tied_head = keys.get<bool>("tie_word_embeddings", false),
          .scale_head = false,
          .decoder_only = true,
          .embedding_multiplier = keys.get<double>("embedding_multiplier", 1),
          .logits_divisor = keys.get<double>("logits_scaling", 1),
          .max_positions = find_size(keys, "max_position_embeddings")};
}

}  // namespace switchyard::detail
