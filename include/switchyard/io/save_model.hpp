// Writes a model as a transformers folder.
#pragma once

#include <filesystem>
#include <string>

#include <switchyard/io/checkpoint_names.hpp>
#include <switchyard/io/safetensors.hpp>
#include <switchyard/io/write_config.hpp>
#include <switchyard/models/encoder_decoder.hpp>

namespace switchyard {

/// Writes model.safetensors, generation_config.json and config.json, with the weights in the types they have.
/// Each file is replaced whole, so the folder may be the one from which the weights are mapped.
inline void save_model(const std::filesystem::path& folder, const ModelOptions& options,
                       const ModelWeights& weights) {
  require_weights(weights, ModelWeights::declare(options), "save_model");
  nlohmann::json config = to_json(options);
  config["dtype"] = name_of(weights.embedding.dtype());
  const bool is_dense = detail::is_dense(options);

  SafetensorsWriter writer;
  for_each_parameter(weights, [&](const Parameter& parameter, const Tensor& tensor) {
    const std::string name = parameter.path.str();
    writer.add(is_dense ? detail::t5_name(name) : name, tensor.view(),
               detail::stored_shape(parameter, tensor.shape()));
    if (tensor.dtype() == DType::int8) detail::use_own_model_type(config);
  });
  // In an untied Switch model, transformers 5 reads a table for each stack, and draws a missing one at
  // random.
  if (!options.tied_head && config["model_type"] == "switch_transformers") {
    for (const char* name : detail::stack_embedding_names) writer.add(name, weights.embedding.view());
  }

  make_folder(folder);
  writer.write(folder / "model.safetensors", {{"format", "pt"}});
  write_json(folder / "generation_config.json", detail::special_token_ids());
  write_json(folder / "config.json", config);
}

}  // namespace switchyard
