// Loads and saves Switch and T5 models as transformers folders. docs/formats.md has the rules.
#pragma once

#include <filesystem>
#include <optional>
#include <utility>

#include <switchyard/io/checkpoint.hpp>
#include <switchyard/io/save_model.hpp>
#include <switchyard/kernels/convert.hpp>
#include <switchyard/models/encoder_decoder.hpp>

namespace switchyard {

struct LoadOptions {
  /// As in converted(), but a tensor that has its type already stays mapped. Unset: they all do.
  std::optional<DType> dtype{};
};

/// Checks the folder as load_model() does, but allocates no weight.
inline ModelOptions read_model_options(const std::filesystem::path& folder) {
  return detail::Checkpoint(folder).options();
}

/// Mapped weights are read-only, and are read from the disk when a token first needs them.
/// To train the model, copy them with converted().
template <ActivationScalar Scalar = float>
EncoderDecoder<Scalar> load_model(const std::filesystem::path& folder, const LoadOptions& how = {}) {
  const detail::Checkpoint checkpoint(folder);
  ModelWeights weights = ModelWeights::declare(checkpoint.options());
  Context context;
  for_each_parameter(weights, [&](const Parameter& parameter, Tensor& tensor) {
    tensor = checkpoint.tensor(parameter);
    if (how.dtype && tensor.dtype() != stored_type(parameter, *how.dtype)) {
      tensor = convert(parameter, tensor, *how.dtype, context);
    }
  });
  return EncoderDecoder<Scalar>(checkpoint.options(), std::move(weights));
}

}  // namespace switchyard
