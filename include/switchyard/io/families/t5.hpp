// The family of T5, mT5 and Switch checkpoints. docs/formats.md has its rules in words.
#pragma once

#include <switchyard/io/families/t5_read.hpp>
#include <switchyard/io/families/t5_table.hpp>
#include <switchyard/io/families/t5_write.hpp>

namespace switchyard::detail {

class T5Family final : public Family {
 public:
  static constexpr std::array model_types{"switch_transformers", "t5", "mt5", "switchyard"};

  [[nodiscard]] bool is_decoder_only() const override { return false; }
  [[nodiscard]] NameStart name_start() const override { return {}; }

  [[nodiscard]] bool reads_key(const std::string& key) const override {
    bool is_option = std::ranges::contains(t5_weight_keys, key);
    const ModelOptions unused;
    for_each_t5_key(unused, [&](const char* name, auto...) { is_option = is_option || key == name; });
    return is_option;
  }

  [[nodiscard]] SpecialTokens read_tokens(const JsonObject& config) const override {
    return read_special_ids(config, {}, false);
  }
  [[nodiscard]] ModelOptions read(const JsonObject& config, const WeightFiles& files) const override {
    return read_t5_options(config, files);
  }

  [[nodiscard]] bool is_in_layer(std::string_view name, Side side, Index block) const override {
    return name.contains(concat(name_of(side), ".block.", block, ".")) && name.contains(".mlp.");
  }

  [[nodiscard]] ModelOptions read_layer(const JsonObject& config, const WeightFiles& files) const override {
    ModelOptions options = read_t5_sizes(config, files.tensors);
    read_experts(config, options.block);
    read_own_settings(config, options);
    return options;
  }

  [[nodiscard]] TensorNames names_in(const WeightFiles& files, const ModelOptions& options) const override {
    TensorNames names = t5_names(any_name_contains(files.tensors, ".DenseReluDense."));
    const auto& [encoders, decoders] = stack_embedding_names;
    names.aliases = {{embedding_name, {embedding_names[0], embedding_names[1], embedding_names[2]}},
                     {head_name, {head_names[0], head_names[1]}}};
    names.passed_over = {embedding_name, encoders, decoders, unused_table_name};
    names.embedding.emplace_back(encoders);
    if (options.shared_embedding) names.embedding.emplace_back(decoders);
    if (!options.tied_head) return names;
    for (const std::string head : head_names) {
      names.aliases[embedding_name].push_back(head);
      names.passed_over.insert({head, head + scales_suffix});
      names.embedding.push_back(head);
    }
    return names;
  }

  [[nodiscard]] TensorNames names_to_write(const nlohmann::json& config,
                                           const ModelOptions& options) const override {
    TensorNames names = t5_names(!options.has_switch_layers());
    if (writes_head_as_copy(options)) names.embedding.emplace_back(head_name);
    // In an untied Switch model, transformers 5 reads a table for each stack, and would invent a missing one.
    if (!options.tied_head && config["model_type"] == "switch_transformers")
      names.embedding.append_range(stack_embedding_names);
    return names;
  }

  [[nodiscard]] std::span<const ShapeKeys> shape_keys() const override { return t5_shape_keys; }
  [[nodiscard]] std::string deciding_keys(const std::string& name,
                                          const ModelOptions& options) const override {
    return t5_deciding_keys(name, options);
  }
};

}  // namespace switchyard::detail
