// A T5 or Switch model's options as config.json, under the model_type whose class in transformers computes
// the same.
#pragma once

#include <optional>
#include <string>

#include <switchyard/io/families/t5_table.hpp>
#include <switchyard/io/folders/own_settings.hpp>
#include <switchyard/io/folders/special_ids.hpp>
#include <switchyard/models/options.hpp>

namespace switchyard {

namespace detail {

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
inline Index expert_capacity_setting(const RoutingOptions& routing) {
  constexpr Index never_binds = Index{1} << 30;
  const Capacity capacity = routing.capacity_in(evaluation);
  const bool is_same_rule = capacity.kind() == Capacity::Kind::slots && routing.group == Group::sequence &&
                            routing.priority == Priority::position && routing.reroute_rounds == 0;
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
  return options.block.activation != Activation::gated_gelu && options.block.routing.top_k == 1 &&
         !options.block.routing.bfloat16_router && options.block.routing.gate_scale == 1 &&
         sparse_layers_setting(options, Side::encoder) && sparse_layers_setting(options, Side::decoder);
}

}  // namespace detail

/// The contents of config.json.
inline nlohmann::json to_json(const ModelOptions& options) {
  options.validate();
  const BlockOptions& block = options.block;
  const bool is_gated = block.activation == Activation::gated_gelu;
  const std::string function = block.activation == Activation::relu ? "relu" : "gelu_new";
  const bool is_dense = !options.has_switch_layers();
  nlohmann::json config = {
      {"model_type", is_dense ? "t5" : "switch_transformers"},
      {"architectures",
       {is_dense ? "T5ForConditionalGeneration" : "SwitchTransformersForConditionalGeneration"}},
      {"is_encoder_decoder", true},
      {"num_layers", options.encoder.blocks},
      {"num_decoder_layers", options.decoder.blocks},
      {"dense_act_fn", function},
      {"feed_forward_proj", is_gated ? "gated-gelu" : function},
      {"is_gated_act", is_gated},
      {"tie_word_embeddings", options.tied_head && !detail::writes_head_as_copy(options)},
      {"switchyard", detail::own_settings(block)}};
  detail::for_each_t5_key(options, [&](const char* key, auto option, auto, auto) { config[key] = option; });
  config.update(detail::special_ids_json(options.tokens));
  if (options.scales_head() != options.tied_head) config["scale_decoder_outputs"] = options.scales_head();
  if (!is_dense) {
    config["num_experts"] = *block.experts;
    config["expert_capacity"] = detail::expert_capacity_setting(block.routing);
    config["router_bias"] = block.router_bias;
    config["router_jitter_noise"] = block.routing.jitter;
    config["router_dtype"] = "float32";
    for (const Side side : {Side::encoder, Side::decoder}) {
      config[concat("num_sparse_", name_of(side), "_layers")] =
          detail::sparse_layers_setting(options, side).value_or(options.switch_layers(side));
    }
  }
  if (!detail::transformers_can_express(options)) detail::use_own_model_type(config);
  return config;
}

}  // namespace switchyard
