// The families of today's decoder-only MoEs, one row each.
#pragma once

#include <switchyard/io/families/family.hpp>

namespace switchyard::detail {

struct DecoderTable {
  const char* model_type = "";
  const char* architecture = nullptr;  ///< Its class in transformers.
  /// The keys of config.json that it has, with transformers' defaults. Those of `usual_decoder_keys` go
  /// without saying. A family has an option just where it has its key.
  const char* keys = "{}";
  const char* experts_key = "num_experts";
  QueryKeyNorm query_key_norm = QueryKeyNorm::none;
  Scoring scoring = Scoring::softmax;  ///< Sigmoids come with a selection bias.
  bool loads_whole = true;             ///< Otherwise only its MoE layers can be read.
  bool has_window_switch = false;      ///< sliding_window counts only under use_sliding_window.

  // The names of its tensors, below model.layers.N.
  const char* layer = "mlp.";
  const char* router = "gate.";
  std::array<const char*, 3> matrices{"gate_proj.", "up_proj.", "down_proj."};  ///< W_i, W_linear and W_o
  const char* shared_expert = "shared_expert.";
  const char* stacked_inputs = "";
  const char* stacked_outputs = "";

  /// Beyond the usual ones.
  [[nodiscard]] bool has_key(const char* key) const { return nlohmann::json::parse(keys).contains(key); }
};

inline constexpr const char* usual_decoder_keys = R"({
  "vocab_size": 32000, "hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32,
  "num_key_value_heads": null, "head_dim": null, "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4,
  "tie_word_embeddings": false, "attention_dropout": 0, "num_experts_per_tok": 2,
  "bos_token_id": null, "eos_token_id": null, "pad_token_id": null})";

/// A model is saved under the first row that says all its options. The last is our own, which transformers'
/// Auto classes refuse: it leaves the rest to the `switchyard` key.
inline constexpr std::array<DecoderTable, 7> decoder_tables{{
    {.model_type = "mixtral",
     .architecture = "MixtralForCausalLM",
     .keys =
         R"({"intermediate_size": 14336, "num_local_experts": 8, "num_key_value_heads": 8, "rms_norm_eps": 1e-5,
       "rope_theta": 1e6, "max_position_embeddings": 131072, "sliding_window": null,
       "bos_token_id": 1, "eos_token_id": 2})",
     .experts_key = "num_local_experts",
     .layer = "block_sparse_moe.",
     .matrices = {"w1.", "w3.", "w2."}},
    {.model_type = "granitemoe",
     .architecture = "GraniteMoeForCausalLM",
     .keys = R"({"intermediate_size": 11008, "num_local_experts": 8, "max_position_embeddings": 2048,
       "attention_bias": false, "attention_multiplier": 1, "embedding_multiplier": 1, "residual_multiplier": 1,
       "logits_scaling": 1, "bos_token_id": 1, "eos_token_id": 2})",
     .experts_key = "num_local_experts",
     .layer = "block_sparse_moe.",
     .router = "router.layer.",
     .stacked_inputs = "input_linear.weight",
     .stacked_outputs = "output_linear.weight"},
    {.model_type = "olmoe",
     .architecture = "OlmoeForCausalLM",
     .keys = R"({"vocab_size": 50304, "hidden_size": 2048, "intermediate_size": 2048, "num_hidden_layers": 16,
       "num_attention_heads": 16, "num_experts": 64, "num_experts_per_tok": 8, "norm_topk_prob": false,
       "rms_norm_eps": 1e-5, "max_position_embeddings": 4096, "attention_bias": false,
       "eos_token_id": 50279, "pad_token_id": 1})",
     .query_key_norm = QueryKeyNorm::all_heads},
    {.model_type = "qwen2_moe",
     .architecture = "Qwen2MoeForCausalLM",
     .keys =
         R"({"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 24,
       "num_attention_heads": 16, "num_key_value_heads": 16, "num_experts": 60, "num_experts_per_tok": 4,
       "norm_topk_prob": false, "moe_intermediate_size": 1408, "shared_expert_intermediate_size": 5632,
       "decoder_sparse_step": 1, "mlp_only_layers": [], "max_position_embeddings": 32768, "qkv_bias": true})",
     .has_window_switch = true},
    {.model_type = "qwen3_moe",
     .architecture = "Qwen3MoeForCausalLM",
     .keys =
         R"({"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
       "num_key_value_heads": 4, "num_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": false,
       "moe_intermediate_size": 768, "decoder_sparse_step": 1, "mlp_only_layers": [],
       "max_position_embeddings": 32768, "attention_bias": false})",
     .query_key_norm = QueryKeyNorm::each_head,
     .has_window_switch = true},
    {.model_type = "deepseek_v3",
     .architecture = "DeepseekV3ForCausalLM",
     .keys =
         R"({"hidden_size": 7168, "intermediate_size": 18432, "n_routed_experts": 256, "num_experts_per_tok": 8,
       "norm_topk_prob": true, "moe_intermediate_size": 2048, "n_shared_experts": 1, "n_group": 8, "topk_group": 4,
       "routed_scaling_factor": 2.5})",
     .experts_key = "n_routed_experts",
     .scoring = Scoring::sigmoid,
     .loads_whole = false,
     .shared_expert = "shared_experts."},
    {.model_type = "switchyard_decoder",
     .keys =
         R"({"intermediate_size": 1, "num_experts": 0, "norm_topk_prob": false, "moe_intermediate_size": null,
       "decoder_sparse_step": 1, "mlp_only_layers": [], "max_position_embeddings": null})"},
}};

/// Other spellings of a family's keys, and keys that are read only to be refused.
inline constexpr std::array other_decoder_keys{
    "is_causal",   "rope_parameters",    "rope_scaling",   "partial_rotary_factor",
    "clip_qkv",    "use_sliding_window", "sliding_window", "max_window_layers",
    "layer_types", "per_layer_config"};

inline constexpr std::array<ShapeKeys, 13> decoder_shape_keys{{
    {"_norm.weight", "", "hidden_size, or the heads' width"},
    {"selection_bias", "", "the number of experts"},
    {".bias", "", "its projection's width"},
    {"classifier.weight", "the number of experts", "hidden_size"},
    {"shared_expert_gate", "1", "hidden_size"},
    {".o.weight", "hidden_size", "num_attention_heads * head_dim"},
    {".q.weight", "num_attention_heads * head_dim", "hidden_size"},
    {"Attention.", "num_key_value_heads * head_dim", "hidden_size"},
    {"shared_expert.wo", "hidden_size", "the shared expert's size"},
    {"shared_expert.", "the shared expert's size", "hidden_size"},
    {".wo.weight", "hidden_size", "(moe_)intermediate_size"},
    {".wi", "(moe_)intermediate_size", "hidden_size"},
    {"", "vocab_size", "hidden_size"},
}};

inline constexpr const char* decoder_embedding_name = "model.embed_tokens.weight";

inline TensorNames decoder_names(const DecoderTable& table) {
  const std::string router = table.router;
  const auto& [wi, wi_linear, wo] = table.matrices;
  return {.spellings = {{"shared.weight", decoder_embedding_name},
                        {"decoder.final_layer_norm.", "model.norm."},
                        {"decoder.block.", "model.layers."},
                        {"layer.0.layer_norm.", "input_layernorm."},
                        {"layer.1.layer_norm.", "post_attention_layernorm."},
                        {"layer.0.SelfAttention.", "self_attn."},
                        {"attn.q.", "attn.q_proj."},
                        {"attn.k.", "attn.k_proj."},
                        {"attn.v.", "attn.v_proj."},
                        {"attn.o.", "attn.o_proj."},
                        {"layer.1.mlp.", table.layer},
                        {"router.classifier.", router},
                        {"router.selection_bias", router + "e_score_correction_bias"},
                        {"experts.expert_", "experts."},
                        {"shared_expert.", table.shared_expert},
                        {"wi_0.", wi},
                        {"wi_1.", wi_linear},
                        {"wo.", wo}},
          .embedding = {decoder_embedding_name},
          .stacked_inputs = table.stacked_inputs,
          .stacked_outputs = table.stacked_outputs};
}

/// Each of the family's keys, with its default.
inline nlohmann::json default_keys(const DecoderTable& table) {
  nlohmann::json keys = nlohmann::json::parse(usual_decoder_keys);
  keys.update(nlohmann::json::parse(table.keys));
  return keys;
}

}  // namespace switchyard::detail
