// Writes a model as a transformers folder.
#pragma once

#include <filesystem>
#include <string>

#include <switchyard/io/families/t5_names.hpp>
#include <switchyard/io/families/t5_write.hpp>
#include <switchyard/io/folders/adapter_files.hpp>
#include <switchyard/io/safetensors.hpp>
#include <switchyard/models/encoder_decoder.hpp>

namespace switchyard {

namespace detail {

/// What this process writes of each of the whole model's tensors: its piece, or only the type.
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
    views.push_back(writes ? own->view() : TensorView{});
    types.push_back(writes && piece.rows.begin + piece.cols.begin == 0 ? static_cast<Index>(own->dtype())
                                                                       : 0);
  });
  context.group(&Team::all).sum(std::span<Index>(types));
  for (Index i = 0; i < views.size(); ++i) views[i].dtype = static_cast<DType>(types[i]);
  return views;
}

}  // namespace detail

/// For a model that is spread over processes. Each calls it with its share, and the first one writes.
inline void save_model(const std::filesystem::path& folder, const ModelOptions& options,
                       const ModelWeights& share, Context& context,
                       const nlohmann::json& generation_settings = {}) {
  const ModelWeights whole = ModelWeights::declare(options);
  require_weights(share, share_of(whole, Partition::of(context)), "save_model");
  nlohmann::json config = to_json(options);
  config["dtype"] = name_of(share.embedding.dtype());
  const bool is_dense = !options.has_switch_layers();

  SafetensorsWriter writer;
  const List<TensorView> views = detail::views_to_write(whole, share, context);
  Index next = 0;
  for_each_parameter(whole, [&](const Parameter& parameter, const Tensor& tensor) {
    const std::string name = parameter.path.str();
    const TensorView& view = views[next++];
    writer.add_piece(is_dense ? detail::t5_name(name) : name, view,
                     detail::stored_shape(parameter, tensor.shape()),
                     piece_of(parameter, tensor.shape(), Partition::of(context)));
    if (view.dtype == DType::int8) detail::use_own_model_type(config);
  });
  const auto add_embedding_as = [&, table = whole.embedding.shape()](const char* name) {
    writer.add_piece(name, views[0], {table.rows, table.cols}, Piece::all(table));
  };
  if (detail::writes_head_as_copy(options)) add_embedding_as(detail::head_name);
  // In an untied Switch model, transformers 5 reads a table for each stack, and would invent a missing one.
  if (!options.tied_head && config["model_type"] == "switch_transformers") {
    for (const char* name : detail::stack_embedding_names) add_embedding_as(name);
  }

  ProcessGroup& all = context.group(&Team::all);
  require_no_adapter(folder);
  require_unchanged(share);
  if (all.rank() == 0) make_folder(folder);
  writer.write(folder / "model.safetensors", {{"format", "pt"}}, all, [&] { require_unchanged(share); });
  if (all.rank() != 0) return;
  write_generation_settings(folder, generation_settings);
  detail::add_kept_keys(generation_settings, config);
  write_json(folder / "config.json", config);
}

/// Writes model.safetensors, generation_config.json and config.json, with the weights in the types they have.
/// Each file is replaced whole, so the folder may be the one from which the weights are mapped.
inline void save_model(const std::filesystem::path& folder, const ModelOptions& options,
                       const ModelWeights& weights, const nlohmann::json& generation_settings = {}) {
  Context alone;
  save_model(folder, options, weights, alone, generation_settings);
}

}  // namespace switchyard
