// A T5 or Switch model's options as config.json, under the model_type whose class in transformers computes
// the same.
#pragma once

#include <optional>
#include <string>

#include <switchyard/io/families/t5_table.hpp>
#include <switchyard/io/folders/own_settings.hpp>
#include <switchyard/io/folders/special_ids.hpp>
#include <switchyard/models/options.hpp>

namespace switchyard::detail {

/// The num_sparse_*_layers from which transformers derives this stack's pattern, if there is one.
inline std::optional<Index> sparse_layers_setting(const ModelOptions& options, Side side) {
  const Index blocks = options.stack(side).blocks;
  for (Index setting = options.switch_layers(side); setting > 0; --setting) {
    const Index step = blocks / setting;
    bool matches = true;
    for (Index i = 0; i < blocks; ++i) matches &= options.is_sparse(side, i) == (step == 1 || i % step == 1);
    if (matches) return setting;
  }
  return std::nullopt;
}

/// transformers has one kind of capacity: absolute, per sequence and in token order. It runs others dropless.
inline Index expert_capacity_setting(const ModelOptions& options) {
  const RoutingOptions& routing = options.block.routing;
  constexpr Index never_binds = Index{1} << 30;
  const Capacity capacity = routing.capacity_in(evaluation);
  const bool is_same_rule = capacity.kind() == Capacity::Kind::slots && routing.group == Group::sequence &&
                            routing.priority == Priority::position && routing.reroute_rounds == 0 &&
                            options.encoder.capacities.empty() && options.decoder.capacities.empty();
  return is_same_rule ? slot_count(capacity) : never_binds;
}

/// transformers 5 makes T5s whose head is tied and not scaled, and transformers 4 scales every tied head. So
/// such a head is written as an untied copy of the embedding, which both read alike.
inline bool writes_head_as_copy(const ModelOptions& options) {
  return options.tied_head && !options.scales_head() && !options.has_switch_layers();
}

inline bool transformers_can_express(const ModelOptions& options) {
  if (options.scales_head() != options.tied_head && !writes_head_as_copy(options)) return false;
  if (!options.shared_embedding) return false;  // transformers 4 would tie the two tables
  if (!options.has_switch_layers()) return true;
  return !is_gated(options.block.activation) && have_same_gates(options.block.routing, {}) &&
         sparse_layers_setting(options, Side::encoder) && sparse_layers_setting(options, Side::decoder);
}

/// `options` as far as T5's keys can say them.
inline ModelOptions as_plain_t5(ModelOptions options) {
  options.embedding_multiplier = options.logits_divisor = options.block.residual_multiplier = 1;
  options.max_positions = options.block.expert_d_ff = std::nullopt;
  options.block.attention = {};
  options.block.shared_d_ff = 0;
  options.block.shared_gate = false;
  return options;
}

/// `needs_own_type` is for weights that transformers cannot read.
inline nlohmann::json t5_config(const ModelOptions& options, bool needs_own_type) {
  const BlockOptions& block = options.block;
  const bool gated = is_gated(block.activation);
  const std::string function = block.activation == Activation::relu     ? "relu"
                               : block.activation == Activation::swiglu ? "silu"
                                                                        : "gelu_new";
  const bool is_dense = !options.has_switch_layers();
  nlohmann::json config = {
      {"model_type", is_dense ? "t5" : "switch_transformers"},
      {"architectures",
       {is_dense ? "T5ForConditionalGeneration" : "SwitchTransformersForConditionalGeneration"}},
      {"is_encoder_decoder", true},
      {"num_layers", options.encoder.blocks},
      {"num_decoder_layers", options.decoder.blocks},
      {"dense_act_fn", function},
      {"feed_forward_proj", !gated               ? function
                            : function == "silu" ? "gated-silu"
                                                 : "gated-gelu"},
      {"is_gated_act", gated},
      {"tie_word_embeddings", options.tied_head && !writes_head_as_copy(options)},
      {"switchyard", own_settings(options, as_plain_t5(options))}};
  for_each_t5_key(options, [&](const char* key, auto option, auto) { config[key] = option; });
  config.update(special_ids_json(options.tokens, false));
  if (options.scales_head() != options.tied_head) config["scale_decoder_outputs"] = options.scales_head();
  if (!is_dense) {
    config["num_experts"] = *block.experts;
    config["expert_capacity"] = expert_capacity_setting(options);
    config["router_bias"] = block.router_bias;
    config["router_jitter_noise"] = block.routing.jitter;
    config["router_dtype"] = "float32";
    for (const Side side : {Side::encoder, Side::decoder}) {
      config[concat("num_sparse_", name_of(side), "_layers")] =
          sparse_layers_setting(options, side).value_or(options.switch_layers(side));
    }
  }
  // transformers' Auto classes refuse this type, where they would load another and compute something else.
  if (needs_own_type || config["switchyard"].contains("options") || !transformers_can_express(options)) {
    config["model_type"] = "switchyard";
    config.erase("architectures");
  }
  return config;
}

}  // namespace switchyard::detail
