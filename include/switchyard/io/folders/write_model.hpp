// Writes a model as a transformers folder.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>

#include <switchyard/io/families/families.hpp>
#include <switchyard/io/folders/adapter_files.hpp>
#include <switchyard/io/folders/generation_config.hpp>
#include <switchyard/io/formats/packed_tensors.hpp>
#include <switchyard/models/encoder_decoder.hpp>

namespace switchyard::detail {

/// What this process writes of each of the whole model's tensors: its piece, or only the type. Of a packed
/// one, that is the type too.
inline List<TensorView> views_to_write(const ModelWeights& whole, const ModelWeights& share,
                                       Context& context) {
  const List<const Tensor*> held = tensors_of(share);
  List<TensorView> views;
  List<Index> types;
  Index next = 0;
  for_each_parameter(whole, [&](const Parameter& parameter, const Tensor& tensor) {
    const Piece piece = piece_of(parameter, tensor.shape(), Partition::of(context));
    const Tensor* own = piece.rows.size() > 0 ? held[next++] : nullptr;
    const bool writes = own != nullptr && is_first_holder(parameter.expert >= 0, piece, context);
    views.push_back(writes && own->packed() == nullptr ? own->view() : TensorView{});
    types.push_back(writes && piece.rows.begin + piece.cols.begin == 0 ? static_cast<Index>(own->dtype())
                                                                       : 0);
  });
  context.group(&Team::all).sum(std::span<Index>(types));
  for (Index i = 0; i < views.size(); ++i) views[i].dtype = static_cast<DType>(types[i]);
  return views;
}

/// Each process calls it with its share, and the first one writes.
inline void write_model(const std::filesystem::path& folder, const ModelOptions& options,
                        const ModelWeights& share, Context& context,
                        const nlohmann::json& generation_settings) {
  const ModelWeights whole = ModelWeights::declare(options);
  require_weights(share, share_of(whole, Partition::of(context)), "save_model");
  ProcessGroup& all = context.group(&Team::all);
  if (all.size() > 1) require_unpacked(share, "save_model across processes");
  const List<const Tensor*> held = tensors_of(share);
  const bool has_packed = is_packed(share);
  const List<TensorView> views = views_to_write(whole, share, context);
  nlohmann::json config =
      model_config(options, has_packed || std::ranges::count(views, DType::int8, &TensorView::dtype) > 0);
  config["dtype"] = name_of(views[0].dtype);
  const TensorNames names = family_of({config, "config.json"})->names_to_write(config, options);

  SafetensorsWriter writer;
  nlohmann::json packings;
  const auto add = [&](Index i, const std::string& name, const List<Index>& shape, const Piece& piece) {
    if (!has_packed || held[i]->packed() == nullptr) return writer.add_piece(name, views[i], shape, piece);
    writer.add_lines(name, held[i]->packed()->bytes());
    packings[name] = packing_json(*held[i]);
  };
  Index next = 0;
  for_each_parameter(whole, [&](const Parameter& parameter, const Tensor& tensor) {
    const Place place = names.place_of(parameter, tensor.shape());
    add(next++, place.name, place.shape, piece_of(parameter, tensor.shape(), Partition::of(context)));
  });
  const Shape table = whole.embedding.shape();
  for (const std::string& name : std::span(names.embedding).subspan(1))
    add(0, name, {table.rows, table.cols}, Piece::all(table));
  Metadata metadata{{"format", "pt"}};
  if (has_packed) metadata[packings_key] = packings.dump();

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
