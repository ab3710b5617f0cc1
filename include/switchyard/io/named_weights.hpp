// The weights of any layer or model in one safetensors file, under their parameters' own names.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include <switchyard/io/folders/shares_to_write.hpp>
#include <switchyard/io/safetensors.hpp>
#include <switchyard/kernels/convert.hpp>

namespace switchyard {

/// `whole` declares the shapes. Each process calls it with its share, and the first one writes. The file
/// appears whole or not at all.
template <class Weights>
void save_weights(const std::filesystem::path& path, const Weights& whole, const Weights& share,
                  Context& context, const Metadata& metadata = {}) {
  require_weights(share, share_of(whole, Partition::of(context)), "save_weights");
  require_unpacked(share, "save_weights");
  const List<detail::ShareToWrite> shares = detail::shares_to_write(whole, share, context);
  SafetensorsWriter writer;
  Index next = 0;
  for_each_parameter(whole, [&](const Parameter& parameter, const Tensor& tensor) {
    const detail::ShareToWrite& own = shares[next++];
    writer.add_piece(parameter.path.str(), own.values, {tensor.rows(), tensor.cols()}, own.piece);
  });
  require_unchanged(share);
  writer.write(path, metadata, context.group(&Team::all), [&] { require_unchanged(share); });
}

/// Gives declared weights their values, which stay mapped. The file must have these tensors and no others.
template <class Weights>
Weights load_weights(const std::filesystem::path& path, Weights declared) {
  std::map<std::string, Tensor> stored = read_tensors(path);
  for_each_parameter(declared, [&](const Parameter& parameter, Tensor& tensor) {
    auto found = stored.extract(parameter.path.str());
    require(!found.empty(), path.string(), parameter.path.str(), " is missing, and the options call for it");
    require_shape(found.mapped().shape(), tensor.shape(), path.string(), found.key());
    tensor = std::move(found.mapped());
  });
  if (!stored.empty()) fail(path.string(), "the options have no place for ", stored.begin()->first);
  return declared;
}

}  // namespace switchyard
