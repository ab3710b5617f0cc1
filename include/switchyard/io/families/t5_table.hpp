// The keys and the tensor names of T5, mT5 and Switch checkpoints.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include <switchyard/io/families/family.hpp>
#include <switchyard/models/options.hpp>

namespace switchyard::detail {

/// Calls `visitor(key, option, defaults)` for each key that is simply an option. The defaults are those of
/// T5, of mT5 and of Switch.
void for_each_t5_key(auto& options, const auto& visitor) {
  auto& block = options.block;
  visitor("vocab_size", options.vocabulary, std::array{32128, 250112, 32128});
  visitor("d_model", block.d_model, std::array{512, 512, 768});
  visitor("d_ff", block.d_ff, std::array{2048, 1024, 2048});
  visitor("num_heads", block.heads, std::array{8, 6, 12});
  visitor("d_kv", block.d_kv, std::array{64, 64, 64});
  visitor("dropout_rate", block.dropout, std::array{0.1, 0.1, 0.1});
  visitor("layer_norm_epsilon", block.norm_epsilon, std::array{1e-6, 1e-6, 1e-6});
  visitor("relative_attention_num_buckets", block.positions.buckets, std::array{32, 32, 32});
  visitor("relative_attention_max_distance", block.positions.max_distance, std::array{128, 128, 128});
}

/// The further keys that describe the weights, and so may be untrue of a copy.
inline constexpr std::array t5_weight_keys{
    "dense_act_fn",        "feed_forward_proj",   "expert_capacity",
    "router_bias",         "router_jitter_noise", "router_dtype",
    "encoder_sparse_step", "decoder_sparse_step", "scale_decoder_outputs"};

inline constexpr std::array<ShapeKeys, 9> t5_shape_keys{{
    {"layer_norm.", "", "d_model"},
    {"classifier.bias", "", "num_experts"},
    {"classifier.weight", "num_experts", "d_model"},
    {"relative_attention_bias.", "relative_attention_num_buckets", "num_heads"},
    {".o.weight", "d_model", "num_heads * d_kv"},
    {"Attention.", "num_heads * d_kv", "d_model"},
    {".wo.weight", "d_model", "d_ff"},
    {".wi", "d_ff", "d_model"},
    {"", "vocab_size", "d_model"},
}};

inline constexpr const char* embedding_name = "shared.weight";
inline constexpr const char* head_name = "lm_head.weight";
inline constexpr std::array<const char*, 2> head_names{head_name, "decoder.lm_head.weight"};
inline constexpr std::array<const char*, 2> stack_embedding_names{"encoder.embed_tokens.weight",
                                                                  "decoder.embed_tokens.weight"};
/// Early T5 files carry this table, which no version of the model reads.
inline constexpr const char* unused_table_name =
    "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight";

/// The names of a Switch checkpoint are the parameters' own. A dense T5 has another for its feed-forward
/// networks.
inline TensorNames t5_names(bool is_dense) {
  TensorNames names{.embedding = {embedding_name}};
  if (is_dense) names.spellings = {{".mlp.", ".DenseReluDense."}};
  return names;
}

/// The encoder's embedding goes by these names, in order of preference. In an untied model, transformers 5
/// gives each stack a table of its own and never reads the shared one.
inline constexpr std::array embedding_names{stack_embedding_names[0], embedding_name,
                                            stack_embedding_names[1]};

}  // namespace switchyard::detail
