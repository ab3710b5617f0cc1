// Writes a model as a transformers folder.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>

#include <switchyard/io/families/families.hpp>
#include <switchyard/io/folders/adapter_files.hpp>
#include <switchyard/io/folders/generation_config.hpp>
#include <switchyard/io/folders/shares_to_write.hpp>
#include <switchyard/io/formats/packed_tensors.hpp>
#include <switchyard/models/encoder_decoder.hpp>

namespace switchyard::detail {

/// Each process calls it with its share, and the first one writes.
inline void write_model(const std::filesystem::path& folder, const ModelOptions& options,
                        const ModelWeights& share, Context& context,
                        const nlohmann::json& generation_settings) {
  const ModelWeights whole = ModelWeights::declare(options);
  require_weights(share, share_of(whole, Partition::of(context)), "save_model");
  ProcessGroup& all = context.group(&Team::all);
  const List<ShareToWrite> shares = shares_to_write(whole, share, context);
  const bool is_ours_alone = std::ranges::any_of(
      shares, [](const ShareToWrite& each) { return each.is_packed || each.values.dtype == DType::int8; });
  nlohmann::json config = model_config(options, is_ours_alone);
  config["dtype"] = name_of(shares[0].values.dtype);
  const TensorNames names = family_of({config, "config.json"})->names_to_write(config, options);

  SafetensorsWriter writer;
  nlohmann::json packings;
  const auto add = [&](const ShareToWrite& own, const std::string& name, const List<Index>& shape) {
    if (!own.is_packed) return writer.add_piece(name, own.values, shape, own.piece);
    const kernels::PackedLayout layout(own.piece.whole, own.values.dtype);
    writer.add_lines(name, own.packed.data(), layout.bytes());
    packings[name] = packing_json(layout);
  };
  Index next = 0;
  for_each_parameter(whole, [&](const Parameter& parameter, const Tensor& tensor) {
    const Place place = names.place_of(parameter, tensor.shape());
    add(shares[next++], place.name, place.shape);
  });
  for (const std::string& name : std::span(names.embedding).subspan(1))
    add(shares[0], name, {whole.embedding.rows(), whole.embedding.cols()});
  Metadata metadata{{"format", "pt"}};
  if (!packings.empty()) metadata[packings_key] = packings.dump();

  require_no_adapter(folder);
  require_unchanged(share);
  if (all.rank() == 0) make_folder(folder);
  writer.write(folder / "model.safetensors", metadata, all, [&] { require_unchanged(share); });
  if (all.rank() != 0) return;
  write_generation_settings(folder, generation_settings, options);
  add_kept_keys(generation_settings, config);
  write_json(folder / "config.json", config);
}

}  // namespace switchyard::detail
