// A family of decoder-only checkpoints, by its row of the table. docs/formats.md has the rules in words.
#pragma once

#include <switchyard/io/families/decoder_write.hpp>

namespace switchyard::detail {

class DecoderFamily final : public Family {
 public:
  explicit DecoderFamily(const DecoderTable& table) : table_(table) {}

  [[nodiscard]] bool is_decoder_only() const override { return true; }
  [[nodiscard]] NameStart name_start() const override { return {"model.", "layers."}; }

  [[nodiscard]] bool reads_key(const std::string& key) const override {
    return default_keys(table_).contains(key) || std::ranges::contains(other_decoder_keys, key);
  }

  [[nodiscard]] SpecialTokens read_tokens(const JsonObject& config) const override {
    return read_special_ids(family_keys(table_, config), {no_token, no_token, no_token}, true);
  }

  [[nodiscard]] ModelOptions read(const JsonObject& config, const WeightFiles& /*files*/) const override {
    require(table_.loads_whole, config.source(), "the latent attention of ", table_.model_type,
            " is not implemented. Its MoE layers can be read one by one, with load_layer()");
    require_plain_attention(table_, config);
    ModelOptions options = read_decoder_keys(table_, config);
    read_own_settings(config, options);
    require_same_gates(config, options.block);
    return options;
  }

  [[nodiscard]] bool is_in_layer(std::string_view name, Side side, Index block) const override {
    return side == Side::decoder && name.contains(concat("layers.", block, ".")) &&
           (name.contains(".mlp.") || name.contains(table_.layer));
  }

  [[nodiscard]] ModelOptions read_layer(const JsonObject& config,
                                        const WeightFiles& /*files*/) const override {
    require_value(config, "scoring_func", name_of(table_.scoring), "another in this family");
    require_value(config, "topk_method", "noaux_tc", "another way of choosing");
    ModelOptions options{.block = read_networks(table_, family_keys(table_, config))};
    read_own_settings(config, options);
    require_same_gates(config, options.block);
    return options;
  }

  /// transformers 5 can also save a model under the names that it has in memory, with stacked experts.
  [[nodiscard]] TensorNames names_in(const WeightFiles& files, const ModelOptions& options) const override {
    DecoderTable table = table_;
    if (any_name_contains(files.tensors, ".experts.gate_up_proj")) {
      table.stacked_inputs = "experts.gate_up_proj";
      table.stacked_outputs = "experts.down_proj";
    }
    if (!any_name_contains(files.tensors, table.layer)) table.layer = "mlp.";
    if (any_name_contains(files.tensors, ".router.weight")) table.router = "router.";
    TensorNames names = decoder_names(table);
    if (options.tied_head) {
      names.embedding.emplace_back("lm_head.weight");
      names.aliases["shared.weight"] = names.embedding;
    }
    return names;
  }

  [[nodiscard]] TensorNames names_to_write(const nlohmann::json& /*config*/,
                                           const ModelOptions& /*options*/) const override {
    return decoder_names(table_);
  }

  [[nodiscard]] std::span<const ShapeKeys> shape_keys() const override { return decoder_shape_keys; }

  [[nodiscard]] std::string deciding_keys(const std::string& name,
                                          const ModelOptions& options) const override {
    if (name.contains("lm_head."))
      return options.tied_head ? " (tie_word_embeddings is true)" : " (tie_word_embeddings is not true)";
    if (name.contains("_proj.bias")) return " (see attention_bias or qkv_bias)";
    if (name.contains(".experts."))
      return concat(" (", table_.experts_key, " is ", options.block.experts.value_or(0), ")");
    return name.contains("layers.") && options.decoder.blocks > 0
               ? concat(" (num_hidden_layers is ", options.decoder.blocks, ")")
               : "";
  }

 private:
  const DecoderTable& table_;
};

}  // namespace switchyard::detail
