// Loads and saves models as transformers folders. docs/formats.md has the rules.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include <switchyard/io/folders/stored_model.hpp>
#include <switchyard/io/folders/write_model.hpp>
#include <switchyard/kernels/convert.hpp>
#include <switchyard/models/encoder_decoder.hpp>

namespace switchyard {

/// Checks the folder as load_model() does, but allocates no weight.
inline ModelOptions read_model_options(const std::filesystem::path& folder) {
  return detail::StoredModel(folder).options();
}

/// A sentence for each thing that load_model() does beyond reading a plain transformers folder: merging an
/// adapter, stripping a wrapper's prefix, or taking the weights from a training checkpoint. It costs what
/// read_model_options() does.
inline List<std::string> read_model_notes(const std::filesystem::path& folder) {
  return detail::StoredModel(folder).notes();
}

struct ModelContents {
  ModelOptions options;
  std::string model_type{};                   ///< As config.json spells it.
  std::map<std::string, Index> parameters{};  ///< By their form in the files, such as "packed int8".
};

/// It costs what read_model_options() does.
inline ModelContents read_model_contents(const std::filesystem::path& folder) {
  const detail::StoredModel stored(folder);
  return {stored.options(), stored.model_type(), stored.count_by_type()};
}

/// Mapped weights are read-only, and are read from the disk when a token first needs them.
/// To train the model, copy them with converted().
template <ActivationScalar Scalar = float>
EncoderDecoder<Scalar> load_model(const std::filesystem::path& folder, const LoadOptions& how = {}) {
  const detail::StoredModel stored(folder);
  if (how.on_note) std::ranges::for_each(stored.notes(), how.on_note);
  return EncoderDecoder<Scalar>(stored.options(), stored.load(how));
}

/// For a model that is spread over processes. Each calls it with its share, and the first one writes.
inline void save_model(const std::filesystem::path& folder, const ModelOptions& options,
                       const ModelWeights& share, Context& context,
                       const nlohmann::json& generation_settings = {}) {
  detail::write_model(folder, options, share, context, generation_settings);
}

/// Writes model.safetensors, generation_config.json and config.json, with the weights in the types they have,
/// packed or not. Each file is replaced whole, so the folder may be the one from which the weights are
/// mapped.
inline void save_model(const std::filesystem::path& folder, const ModelOptions& options,
                       const ModelWeights& weights, const nlohmann::json& generation_settings = {}) {
  Context alone;
  save_model(folder, options, weights, alone, generation_settings);
}

template <class Scalar>
void save_model(const std::filesystem::path& folder, const EncoderDecoder<Scalar>& model,
                const nlohmann::json& generation_settings = {}) {
  save_model(folder, model.options(), model.weights(), generation_settings);
}

}  // namespace switchyard
