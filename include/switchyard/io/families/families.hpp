// Finds the family of a config.json, and the config.json of a model.
#pragma once

#include <memory>

#include <switchyard/io/families/decoder.hpp>
#include <switchyard/io/families/t5.hpp>

namespace switchyard {
namespace detail {

/// Null for a type that we do not know.
inline std::unique_ptr<const Family> find_family(std::string_view model_type) {
  if (std::ranges::contains(T5Family::model_types, model_type)) return std::make_unique<T5Family>();
  const auto* const table = std::ranges::find(decoder_tables, model_type, &DecoderTable::model_type);
  return table == decoder_tables.end() ? nullptr : std::make_unique<DecoderFamily>(*table);
}

inline std::unique_ptr<const Family> family_of(const JsonObject& config) {
  if (auto family = find_family(config.get<std::string>("model_type"))) return family;
  config.refuse("model_type", listed(T5Family::model_types) + ", " +
                                  listed(decoder_tables, " or ",
                                         [](const DecoderTable& table) { return table.model_type; }));
}

inline nlohmann::json model_config(const ModelOptions& options, bool needs_own_type) {
  options.validate();
  return options.decoder_only ? decoder_config(options, needs_own_type) : t5_config(options, needs_own_type);
}

}  // namespace detail

/// The contents of config.json.
inline nlohmann::json to_json(const ModelOptions& options) { return detail::model_config(options, false); }

/// Whether transformers has a class that computes this model, and so opens what save_model() writes.
inline bool transformers_can_open(const ModelOptions& options) {
  return to_json(options).contains("architectures");
}

/// transformers' names for the decoder-only families that load whole.
inline std::vector<std::string> decoder_families() {
  std::vector<std::string> names;
  for (const detail::DecoderTable& table : detail::decoder_tables) {
    if (table.loads_whole && table.architecture != nullptr) names.emplace_back(table.model_type);
  }
  return names;
}

/// The options of a new decoder-only model of a family, such as "qwen3_moe", in the sizes of `sizes`'
/// decoder.
inline ModelOptions in_family(std::string_view model_type, const ModelOptions& sizes) {
  const auto* const table =
      std::ranges::find(detail::decoder_tables, model_type, &detail::DecoderTable::model_type);
  require(std::ranges::contains(decoder_families(), model_type), "family", "expected ",
          listed(decoder_families(), " or "), ", got ", model_type);
  const BlockOptions& block = sizes.block;
  const nlohmann::json config = {{"vocab_size", sizes.vocabulary},
                                 {"hidden_size", block.d_model},
                                 {"intermediate_size", block.d_ff},
                                 {"moe_intermediate_size", block.d_ff},
                                 {"shared_expert_intermediate_size", block.d_ff},
                                 {"num_hidden_layers", sizes.decoder.blocks},
                                 {"num_attention_heads", block.heads},
                                 {"num_key_value_heads", block.heads},
                                 {"head_dim", block.d_kv},
                                 {"attention_multiplier", 1 / std::sqrt(block.d_kv)},
                                 {table->experts_key, block.experts.value_or(1)},
                                 {"num_experts_per_tok", 2}};
  ModelOptions options = detail::read_decoder_keys(*table, {config, std::string(model_type)});
  // A new router needs what a trained one does without: its capacity, its jitter and its balancing loss.
  options.block.routing = {.top_k = 2, .renormalize = options.block.routing.renormalize};
  options.max_positions.reset();
  options.block.expert_d_ff.reset();
  options.block.attention.kv_heads.reset();
  return options;
}

}  // namespace switchyard
