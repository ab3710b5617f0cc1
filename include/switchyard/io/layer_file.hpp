// A lone Switch layer: out of a published model, or to and from a file of its own.
#pragma once

#include <switchyard/io/folders/stored_layer.hpp>
#include <switchyard/io/named_weights.hpp>
#include <switchyard/layers/switch_layer.hpp>

namespace switchyard {

/// The version of a layer's file that is written, and the newest that is read.
inline constexpr Index layer_format_version = 2;

namespace detail {

inline constexpr const char* layer_metadata_key = "switchyard_layer";

struct LayerSettings {
  SwitchOptions options;
  std::uint64_t noise_seed = 0;  ///< Version 1 has none.
};

/// Calls `visitor(key, option)` for all but the routing.
void for_each_layer_option(auto& options, const auto& visitor) {
  visitor("d_model", options.d_model);
  visitor("d_ff", options.d_ff);
  visitor("experts", options.experts);
  visitor("activation", options.activation);
  visitor("router_bias", options.router_bias);
  visitor("expert_dropout", options.expert_dropout);
  visitor("shared_d_ff", options.shared_d_ff);
  visitor("shared_gate", options.shared_gate);
}

inline nlohmann::json layer_json(const LayerSettings& settings) {
  const auto& [options, noise_seed] = settings;
  nlohmann::json values = {{"format_version", layer_format_version},
                           {"routing", to_json(options.routing)},
                           {"noise_seed", noise_seed}};
  for_each_layer_option(options,
                        [&](const char* key, const auto& option) { values[key] = option_json(option); });
  return values;
}

inline LayerSettings read_layer_settings(const std::filesystem::path& path) {
  require(!is_folder(path), path.string(), "is a folder: to take a layer out of a model, name its block too");
  const Metadata metadata = SafetensorsFile(path).metadata();
  require(metadata.contains(layer_metadata_key), path.string(),
          "has no layer's options: save_layer() writes such a file");
  const JsonObject given = JsonObject::parse(metadata.at(layer_metadata_key), path.string());
  if (given.get<Index>("format_version") > layer_format_version)
    given.refuse("format_version",
                 concat("at most ", layer_format_version, " for this version of Switchyard"));
  SwitchOptions options{.routing = read_routing_options(given.object("routing"))};
  require_known_keys(given, layer_json({options}));
  for_each_layer_option(options, [&]<class T>(const char* key, T& option) {
    option = read_option(given, key, std::type_identity<T>{});
  });
  check_config(given, [&] { options.validate(); });
  return {options, given.get<std::uint64_t>("noise_seed", 0)};
}

template <class Scalar>
SwitchLayer<Scalar> layer_from(const StoredLayer& stored, const LoadOptions& how) {
  return SwitchLayer<Scalar>(stored.options(), stored.load(how));
}

}  // namespace detail

/// The MoE layer of a block, with the model's routing. Its weights are mapped, as by load_model(), and shards
/// that hold none of them need not be there. In a Switch checkpoint, the block is the encoder's.
template <ActivationScalar Scalar = float>
SwitchLayer<Scalar> load_layer(const std::filesystem::path& folder, Index block,
                               const LoadOptions& how = {}) {
  return detail::layer_from<Scalar>({folder, std::nullopt, block}, how);
}

template <ActivationScalar Scalar = float>
SwitchLayer<Scalar> load_layer(const std::filesystem::path& folder, Side side, Index block,
                               const LoadOptions& how = {}) {
  return detail::layer_from<Scalar>({folder, side, block}, how);
}

/// One safetensors file, with the options in its metadata. It appears whole or not at all.
template <ActivationScalar Scalar>
void save_layer(const std::filesystem::path& path, const SwitchLayer<Scalar>& layer) {
  require_unpacked(layer.weights(), "save_layer");
  const nlohmann::json settings = detail::layer_json({layer.options(), layer.weights().noise_seed});
  Context alone({.threads = 1});
  save_weights(path, SwitchWeights::declare(layer.options()), layer.weights(), alone,
               {{detail::layer_metadata_key, settings.dump()}});
}

/// What save_layer() has written, ready to train: the weights are writable copies in float32, or in double
/// for a double layer.
template <ActivationScalar Scalar = float>
SwitchLayer<Scalar> load_layer(const std::filesystem::path& path) {
  const auto [options, noise_seed] = detail::read_layer_settings(path);
  SwitchWeights weights = load_weights(path, SwitchWeights::declare(options));
  weights.noise_seed = noise_seed;
  Context context;
  return SwitchLayer<Scalar>(options, converted(std::move(weights), dtype_of<RealOf<Scalar>>(), context));
}

}  // namespace switchyard
