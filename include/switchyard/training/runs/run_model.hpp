// How a checkpoint holds its model. The library's own is a transformers folder.
#pragma once

#include <filesystem>

#include <switchyard/io/model_folder.hpp>
#include <switchyard/io/named_weights.hpp>
#include <switchyard/training/runs/checkpoint_folder.hpp>

namespace switchyard::detail {

/// A model of the caller's own: `to_json(options)`, and the weights under their own names.
template <class Weights>
struct RunModel {
  static void write(const std::filesystem::path& folder, const auto& options, const Weights& share,
                    Context& context, const nlohmann::json& generation_settings) {
    require(generation_settings.empty(), "train",
            "generation settings are saved only with the library's model");
    const bool is_first = context.group(&Team::all).rank() == 0;
    if (is_first) make_folder(folder);
    save_weights(folder / CheckpointFolder::weights_file, Weights::declare(options), share, context);
    if (is_first) write_json(folder / model_config_file, to_json(options));
  }
  static Weights read(const std::filesystem::path& folder, const auto& options, Context& /*context*/) {
    return load_weights(folder / CheckpointFolder::weights_file, Weights::declare(options));
  }
};

template <>
struct RunModel<ModelWeights> {
  static constexpr auto write = write_model;
  static ModelWeights read(const std::filesystem::path& folder, const ModelOptions& /*options*/,
                           Context& context) {
    return StoredModel(folder).load({.context = &context});
  }
};

}  // namespace switchyard::detail
