// The family of T5 and Switch checkpoints. docs/formats.md has its rules in words.
#pragma once

#include <algorithm>
#include <array>
#include <string>

#include <switchyard/io/families/t5_read.hpp>
#include <switchyard/io/families/t5_table.hpp>
#include <switchyard/io/families/t5_write.hpp>
#include <switchyard/models/encoder_decoder.hpp>

namespace switchyard::detail {

template <>
struct Family<ModelOptions> {
  using Weights = ModelWeights;
  static constexpr std::array model_types{"switch_transformers", "t5", "switchyard"};

  static ModelOptions read(const JsonObject& config, const WeightFiles& files) {
    return read_t5_options(config, files);
  }
  static nlohmann::json write(const ModelOptions& options) { return to_json(options); }

  /// The tokenizers that go with these models have fixed ids, and the model must agree with them.
  static void require_supported(const SpecialTokens& tokens, const std::string& source) {
    const nlohmann::json usual = special_ids_json({});
    for_each_special_id(tokens, [&](const char* key, Token id) {
      require(id == usual[key], source, key, " must be ", usual[key], ", as in T5, got ", id);
    });
  }

  static TensorNames names(const ModelOptions& options, const WeightFiles& files) {
    TensorNames names = t5_names(any_name_contains(files.tensors, ".DenseReluDense."));
    const auto& [encoders, decoders] = stack_embedding_names;
    // In an untied model, transformers 5 gives each stack a table of its own and never reads the shared one.
    names.aliases = {{embedding_name, {encoders, embedding_name, decoders}},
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

  static TensorNames names(const ModelOptions& options, const nlohmann::json& config) {
    TensorNames names = t5_names(!options.has_switch_layers());
    if (writes_head_as_copy(options)) names.embedding.emplace_back(head_name);
    // In an untied Switch model, transformers 5 reads a table for each stack, and would invent a missing one.
    if (!options.tied_head && config["model_type"] == "switch_transformers")
      names.embedding.insert(names.embedding.end(), stack_embedding_names.begin(),
                             stack_embedding_names.end());
    return names;
  }

  static ShapeKeys shape_keys(const std::string& parameter) {
    return *std::ranges::find_if(
        t5_shape_keys, [&](const ShapeKeys& keys) { return parameter.find(keys.part) != std::string::npos; });
  }

  static std::string deciding_keys(const std::string& name, const ModelOptions& options) {
    return t5_deciding_keys(name, options);
  }
};

}  // namespace switchyard::detail
