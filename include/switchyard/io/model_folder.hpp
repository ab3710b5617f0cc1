// Loads and saves Switch and T5 models as transformers folders. docs/formats.md has the rules.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include <switchyard/io/folders/save_model.hpp>
#include <switchyard/io/folders/stored_model.hpp>
#include <switchyard/kernels/convert.hpp>
#include <switchyard/models/encoder_decoder.hpp>

namespace switchyard {

struct LoadOptions {
  /// As in converted(), but a tensor that has its type already stays mapped. Unset: they all do.
  std::optional<DType> dtype{};
  Context* context = nullptr;   ///< Its threads convert, merge and check. Null: all that are available.
  bool require_finite = false;  ///< Reads every weight, and refuses a NaN or an infinity.
};

/// Checks the folder as load_model() does, but allocates no weight.
inline ModelOptions read_model_options(const std::filesystem::path& folder) {
  return detail::Checkpoint(folder).options();
}

/// A sentence for each thing that load_model() does beyond reading a plain transformers folder: merging an
/// adapter, stripping a wrapper's prefix, or taking the weights from a training checkpoint. It costs what
/// read_model_options() does.
inline List<std::string> read_model_notes(const std::filesystem::path& folder) {
  return detail::Checkpoint(folder).notes();
}

/// Mapped weights are read-only, and are read from the disk when a token first needs them.
/// To train the model, copy them with converted().
template <ActivationScalar Scalar = float>
EncoderDecoder<Scalar> load_model(const std::filesystem::path& folder, const LoadOptions& how = {}) {
  const detail::Checkpoint checkpoint(folder);
  ModelWeights weights = ModelWeights::declare(checkpoint.options());
  std::optional<Context> own;
  Context& context = how.context != nullptr ? *how.context : own.emplace();
  for_each_parameter(weights, [&](const Parameter& parameter, Tensor& tensor) {
    tensor = checkpoint.tensor(parameter);
    std::string source = checkpoint.source(parameter);
    if (const detail::Adaptation* change = checkpoint.adaptation(parameter)) {
      tensor = change->applied_to(tensor, context);
      source += " with its adapter";
    }
    if (how.require_finite) detail::require_finite(tensor, source, context);
    if (how.dtype && tensor.dtype() != stored_type(parameter, *how.dtype)) {
      tensor = convert(source, tensor, stored_type(parameter, *how.dtype), context);
    }
  });
  require_unchanged(weights);
  return EncoderDecoder<Scalar>(checkpoint.options(), std::move(weights));
}

}  // namespace switchyard
