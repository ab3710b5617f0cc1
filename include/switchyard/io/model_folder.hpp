// Loads and saves Switch and T5 models as transformers folders. docs/formats.md has the rules.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include <switchyard/io/families/t5.hpp>
#include <switchyard/io/folders/stored_model.hpp>
#include <switchyard/io/folders/write_model.hpp>
#include <switchyard/kernels/convert.hpp>
#include <switchyard/models/encoder_decoder.hpp>

namespace switchyard {

struct LoadOptions {
  /// As in converted(), but a tensor that has its type already stays mapped. Unset: they all do.
  std::optional<DType> dtype{};
  Context* context = nullptr;   ///< Its threads convert, merge and check. Null: all that are available.
  bool require_finite = false;  ///< Reads every weight, and refuses a NaN or an infinity.
};

namespace detail {

template <class Options>
auto load_weights(const StoredModel<Options>& stored, const LoadOptions& how = {}) {
  auto weights = StoredModel<Options>::Weights::declare(stored.options());
  std::optional<Context> own;
  Context& context = how.context != nullptr ? *how.context : own.emplace();
  for_each_parameter(weights, [&](const Parameter& parameter, Tensor& tensor) {
    tensor = stored.tensor(parameter);
    std::string source = stored.source(parameter);
    if (const Adaptation* change = stored.adaptation(parameter)) {
      tensor = change->applied_to(tensor, context);
      source += " with its adapter";
    }
    if (how.require_finite) require_finite(tensor, source, context);
    if (how.dtype && tensor.dtype() != stored_type(parameter, *how.dtype)) {
      tensor = convert(source, tensor, stored_type(parameter, *how.dtype), context);
    }
  });
  require_unchanged(weights);
  return weights;
}

}  // namespace detail

/// Checks the folder as load_model() does, but allocates no weight.
inline ModelOptions read_model_options(const std::filesystem::path& folder) {
  return detail::StoredModel<ModelOptions>(folder).options();
}

/// A sentence for each thing that load_model() does beyond reading a plain transformers folder: merging an
/// adapter, stripping a wrapper's prefix, or taking the weights from a training checkpoint. It costs what
/// read_model_options() does.
inline List<std::string> read_model_notes(const std::filesystem::path& folder) {
  return detail::StoredModel<ModelOptions>(folder).notes();
}

/// Mapped weights are read-only, and are read from the disk when a token first needs them.
/// To train the model, copy them with converted().
template <ActivationScalar Scalar = float>
EncoderDecoder<Scalar> load_model(const std::filesystem::path& folder, const LoadOptions& how = {}) {
  const detail::StoredModel<ModelOptions> stored(folder);
  return EncoderDecoder<Scalar>(stored.options(), detail::load_weights(stored, how));
}

/// For a model that is spread over processes. Each calls it with its share, and the first one writes.
inline void save_model(const std::filesystem::path& folder, const ModelOptions& options,
                       const ModelWeights& share, Context& context,
                       const nlohmann::json& generation_settings = {}) {
  detail::write_model(folder, options, share, context, generation_settings);
}

/// Writes model.safetensors, generation_config.json and config.json, with the weights in the types they have.
/// Each file is replaced whole, so the folder may be the one from which the weights are mapped.
inline void save_model(const std::filesystem::path& folder, const ModelOptions& options,
                       const ModelWeights& weights, const nlohmann::json& generation_settings = {}) {
  Context alone;
  save_model(folder, options, weights, alone, generation_settings);
}

}  // namespace switchyard
