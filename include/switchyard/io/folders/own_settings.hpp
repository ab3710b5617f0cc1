// The `switchyard` key of config.json, which holds what transformers' keys cannot say.
#pragma once

#include <charconv>

#include <switchyard/io/folders/routing_json.hpp>
#include <switchyard/models/blocks/stack.hpp>
#include <switchyard/models/options.hpp>

namespace switchyard {

/// The version of the `switchyard` key that is written, and the newest that is read.
inline constexpr Index config_format_version = 5;

namespace detail {

/// Calls `visitor(key, option)` for each option that some family has no key for.
void for_each_further_option(auto& options, const auto& visitor) {
  auto& block = options.block;
  visitor("embedding_multiplier", options.embedding_multiplier);
  visitor("logits_divisor", options.logits_divisor);
  visitor("scale_head", options.scale_head);
  visitor("max_positions", options.max_positions);
  visitor("activation", block.activation);
  visitor("router_bias", block.router_bias);
  visitor("expert_d_ff", block.expert_d_ff);
  visitor("shared_d_ff", block.shared_d_ff);
  visitor("shared_gate", block.shared_gate);
  visitor("residual_multiplier", block.residual_multiplier);
  visitor("position_buckets", block.positions.buckets);
  visitor("position_max_distance", block.positions.max_distance);
  visitor("kv_heads", block.attention.kv_heads);
  visitor("rotary_base", block.attention.rotary_base);
  visitor("divides_scores", block.attention.divides_scores);
  visitor("score_multiplier", block.attention.score_multiplier);
  visitor("window", block.attention.window);
  visitor("attention_biases", block.attention.biases);
  visitor("query_key_norm", block.attention.norm);
  visitor("attention_dropout", block.attention.dropout);
}

/// An option that is unset is written as what it then means, so that equal models compare equal.
inline nlohmann::json further_options(ModelOptions options) {
  BlockOptions& block = options.block;
  options.scale_head = options.scales_head();
  block.expert_d_ff = block.expert_d_ff.value_or(block.d_ff);
  block.attention.kv_heads = block.attention.kv_heads.value_or(block.heads);
  nlohmann::json values;
  for_each_further_option(options,
                          [&](const char* key, const auto& option) { values[key] = option_json(option); });
  return values;
}

/// `said` is what the rest of config.json gives. The key "options" holds whatever differs from that.
inline nlohmann::json own_settings(const ModelOptions& options, const ModelOptions& said) {
  const BlockOptions& block = options.block;
  nlohmann::json own = {{"format_version", config_format_version},
                        {"routing", to_json(block.routing)},
                        {"expert_dropout", option_json(block.expert_dropout)}};
  if (block.dropout != said.block.dropout) own["dropout"] = block.dropout;
  if (options.upcycled) own["upcycled"] = true;
  for (const Side side : {Side::encoder, Side::decoder}) {
    for (const auto& [number, capacity] : options.stack(side).capacities)
      own["capacities"][LayerRouting{side, number}.name()] = option_json(capacity);
  }
  const nlohmann::json wanted = further_options(options);
  const nlohmann::json got = further_options(said);
  for (const auto& item : wanted.items()) {
    if (item.value() != got[item.key()]) own["options"][item.key()] = item.value();
  }
  return own;
}

/// Each key is a layer's name, such as "decoder 3".
inline void read_layer_capacities(const JsonObject& given, ModelOptions& options) {
  for (const auto& item : given.values().items()) {
    const std::string& key = item.key();
    LayerRouting layer{key.starts_with(name_of(Side::encoder)) ? Side::encoder : Side::decoder};
    std::from_chars(key.data() + key.find(' ') + 1, key.data() + key.size(), layer.block);
    require(key == layer.name(), given.source(), "expected a layer's name, such as \"decoder 3\", got ", key);
    (layer.side == Side::encoder ? options.encoder : options.decoder)
        .capacities.insert_or_assign(layer.block, read_option(given, key, std::type_identity<Capacity>{}));
  }
}

/// Puts what config.json has under our key in the place of what its other keys have given.
inline void read_own_settings(const JsonObject& config, ModelOptions& options) {
  if (!config.has("switchyard")) return;
  const JsonObject own = config.object("switchyard");
  if (own.get<Index>("format_version") > config_format_version)
    own.refuse("format_version",
               concat("at most ", config_format_version, " for this version of Switchyard"));
  require_known_keys(own, {{"format_version", {}},
                           {"routing", {}},
                           {"expert_dropout", {}},
                           {"dropout", {}},
                           {"upcycled", {}},
                           {"capacities", {}},
                           {"options", {}}});
  BlockOptions& block = options.block;
  if (own.has("routing")) block.routing = read_routing_options(own.object("routing"));
  block.expert_dropout = own.find<double>("expert_dropout");
  block.dropout = own.get<double>("dropout", block.dropout);
  options.upcycled = own.get<bool>("upcycled", false);
  if (own.has("capacities")) read_layer_capacities(own.object("capacities"), options);
  if (!own.has("options")) return;
  const JsonObject further = own.object("options");
  require_known_keys(further, further_options(options));
  for_each_further_option(options, [&]<class T>(const char* key, T& option) {
    if (further.values().contains(key)) option = read_option(further, key, std::type_identity<T>{});
  });
}

}  // namespace detail

}  // namespace switchyard
