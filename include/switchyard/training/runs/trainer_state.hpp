// Writes a trainer's whole state to a folder, and reads it back under any layout of processes.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include <switchyard/io/tokenizer.hpp>
#include <switchyard/training/runs/run_folder.hpp>
#include <switchyard/training/runs/run_model.hpp>
#include <switchyard/training/trainer.hpp>

namespace switchyard {

namespace detail {

/// A resumed run takes its optimizer from its recipe, so damage there would steer it unnoticed.
inline std::string recipe_checksum(const nlohmann::json& notes) {
  Checksum sum;
  sum.add(notes.value("recipe", nlohmann::json()).dump());
  return sum.str();
}

}  // namespace detail

/// Every process calls it, and the first one writes. `notes` go into training.json.
template <class Scalar, class Model>
void save_checkpoint(const std::filesystem::path& folder, Trainer<Scalar, Model>& trainer,
                     const Tokenizer* tokenizer, nlohmann::json notes,
                     const nlohmann::json& generation_settings = {}) {
  Context& context = trainer.context();
  detail::RunModel<typename Model::Weights>::write(folder, trainer.model().options(), trainer.weights(),
                                                   context, generation_settings);
  SafetensorsWriter moments;
  trainer.for_each_moment(
      [&](const Parameter& parameter, const std::string& name, const Piece& piece, const Tensor* values) {
        const bool writes = values != nullptr && is_first_holder(parameter.expert >= 0, piece, context);
        moments.add_piece(name, writes ? values->view() : TensorView{.dtype = dtype_of<RealOf<Scalar>>()},
                          {piece.whole.rows, piece.whole.cols}, piece);
      });
  ProcessGroup& all = context.group(&Team::all);
  moments.write(folder / RunFolder::optimizer_file, {}, all);
  if (all.rank() != 0) return;
  if (tokenizer != nullptr) tokenizer->save(folder);
  notes["format_version"] = checkpoint_format_version;
  notes["checksums"] = detail::CheckpointFolder::checksums_in(folder);
  notes["recipe_checksum"] = detail::recipe_checksum(notes);
  notes["step"] = trainer.steps();
  notes["examples_seen"] = trainer.examples_seen();
  write_json(folder / RunFolder::state_file, notes);
}

/// A stored identity is mostly just compared. These few of our values are read as numbers. A caller's own
/// settings may have the same names.
inline void require_readable_identity(const JsonObject& identity) {
  require(!identity.values().empty(), identity.source(), "it is empty");
  const nlohmann::json flat = identity.values().flatten();
  for (const auto& item : flat.items()) {
    if (item.key() != "/format_version" && !item.key().contains("/switchyard/")) continue;
    for (const char* name : {"/format_version", "/gate_scale", "/top_k", "/reroute_rounds"}) {
      const bool is_in_range = item.value().is_number() && std::abs(item.value().get<double>()) < 1e9;
      if (item.key().ends_with(name) && !is_in_range)
        fail(identity.source(), item.key().substr(1), " is damaged");
    }
  }
}

/// training.json, once its version is known to be readable.
inline JsonObject read_checkpoint_notes(const std::filesystem::path& folder) {
  JsonObject notes = JsonObject::read(folder / RunFolder::state_file);
  if (const auto version = notes.get<Index>("format_version");
      version < 1 || version > checkpoint_format_version) {
    notes.refuse("format_version",
                 concat("from 1 to ", checkpoint_format_version, " for this release of Switchyard"));
  }
  if (notes.get<Index>("step") < 0) notes.refuse("step", "at least 0");
  require_readable_identity(notes.object("recipe"));
  const std::string found = detail::recipe_checksum(notes.values());
  require(notes.get<std::string>("recipe_checksum", found) == found, notes.source(),
          "its recipe is damaged, or was edited");
  return notes;
}

template <class Scalar, class Model>
void restore_checkpoint(const std::filesystem::path& folder, Trainer<Scalar, Model>& trainer) {
  std::map<std::string, Tensor> stored = read_tensors(folder / RunFolder::optimizer_file);
  const auto weights =
      detail::RunModel<typename Model::Weights>::read(folder, trainer.model().options(), trainer.context());
  for_each_parameter(weights, [&](const Parameter& parameter, const Tensor& tensor) {
    stored[parameter.path.str()] = tensor;
  });
  trainer.restore(read_checkpoint_notes(folder).get<Index>("step"),
                  [&](const std::string& name, const Piece& piece, MatrixView<RealOf<Scalar>> values) {
                    require(stored.contains(name), folder.string(), "the checkpoint has no ", name);
                    require_shape(stored[name].shape(), piece.whole, folder.string(), name);
                    const Tensor own =
                        Tensor::shared(stored[name].view().block(piece.rows, piece.cols), nullptr);
                    for (Index i = 0; i < own.rows(); ++i)
                      kernels::read_row(trainer.context().isa(), own, i, values.row(i));
                  });
}

}  // namespace switchyard
