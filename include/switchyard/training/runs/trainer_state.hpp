// Writes a trainer's whole state to a folder, and reads it back under any layout of processes.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include <switchyard/io/model_folder.hpp>
#include <switchyard/io/tokenizer.hpp>
#include <switchyard/training/runs/run_folder.hpp>
#include <switchyard/training/trainer.hpp>

namespace switchyard {

/// What decides a run's course, apart from its weights and their type.
inline nlohmann::json recipe_of(const ModelOptions& model, const TrainerOptions& options,
                                const Dataset& data) {
  const Schedule& schedule = options.optimizer.schedule;
  nlohmann::json optimizer = {{"name", "adafactor"}};
  if (const auto* adamw = std::get_if<AdamW>(&options.optimizer.rule)) {
    optimizer = {{"name", "adamw"},
                 {"beta1", adamw->beta1},
                 {"beta2", adamw->beta2},
                 {"epsilon", adamw->epsilon},
                 {"table_rate", adamw->table_rate}};
  }
  optimizer["weight_decay"] = options.optimizer.weight_decay;
  optimizer["clip_norm"] = options.optimizer.clip_norm;
  return {{"model", to_json(model)},
          {"optimizer", optimizer},
          {"schedule",
           {{"learning_rate", schedule.rate},
            {"warmup", schedule.warmup},
            {"decay", name_of(schedule.decay)},
            {"hold", schedule.hold},
            {"last", schedule.last}}},
          {"batch_size", options.batch_size},
          {"accumulation", options.accumulation},
          {"seed", options.seed},
          {"initial_scale", options.initial_scale},
          {"freeze_experts", options.freeze_experts},
          {"freeze_routers", options.freeze_routers},
          {"data", {{"examples", data.size}, {"fingerprint", hexadecimal(data.fingerprint)}}}};
}

/// All that decides a run's course.
template <class Scalar>
nlohmann::json recipe_of(const Trainer<Scalar>& trainer, const Dataset& data) {
  nlohmann::json recipe = recipe_of(trainer.model().options(), trainer.options(), data);
  recipe["dtype"] = name_of(dtype_of<Scalar>());
  recipe["frozen_weights"] = hexadecimal(trainer.frozen_fingerprint());
  return recipe;
}

/// A stored recipe in the present format, where both are flattened. Version 1 had no gate scale and no choice
/// of filling, and it recorded routing options for a dense model, on which they had no effect.
inline nlohmann::json migrated_recipe(nlohmann::json stored, const nlohmann::json& given) {
  for (const std::string model : {"/model/", "/teacher/"}) {
    const std::string own = model + "switchyard/";
    if (stored.value(own + "format_version", 0) != 1) continue;
    if (!stored.contains(model + "num_experts")) {
      std::erase_if(stored.get_ref<nlohmann::json::object_t&>(),
                    [&](const auto& entry) { return entry.first.starts_with(own); });
    }
    stored[own + "format_version"] = config_format_version;
    stored[own + "routing/gate_scale"] = 1;
    for (const auto& item : given.items()) {
      if (item.key().starts_with(own)) stored.emplace(item.key(), item.value());
    }
  }
  if (stored.value("/format_version", 0) == 1) stored["/format_version"] = checkpoint_format_version;
  return stored;
}

/// The split on which the run with this recipe began.
inline const DataSplit& split_of_recipe(const nlohmann::json& stored, const DataSplit& data) {
  const auto fingerprint = stored.flatten().value("/data/fingerprint", nlohmann::json());
  return data.periodic && fingerprint == hexadecimal(data.periodic->training.fingerprint) ? *data.periodic
                                                                                          : data;
}

inline void require_same_recipe(const nlohmann::json& stored, const nlohmann::json& given,
                                const std::filesystem::path& folder) {
  const nlohmann::json now = given.flatten();
  const nlohmann::json then = migrated_recipe(stored.flatten(), now);
  for (const nlohmann::json* side : {&then, &now}) {
    for (const auto& item : side->items()) {
      const auto value = [&](const nlohmann::json& recipe) {
        return recipe.value(item.key(), nlohmann::json());
      };
      require(value(then) == value(now), folder.string(), "cannot resume: ", item.key().substr(1), " was ",
              value(then), " and is now ", value(now),
              item.key() == "/schedule/last"
                  ? ". A linear schedule fixes the number of steps: only the others can be extended"
              : item.key().starts_with("/data/")
                  ? ". The data, the tokenizer or a length is not what the run began with"
                  : ". Resume with the settings that the run began with");
    }
  }
}

/// Every process calls it, and the first one writes. `notes` go into training.json.
template <class Scalar>
void save_checkpoint(const std::filesystem::path& folder, Trainer<Scalar>& trainer,
                     const Tokenizer* tokenizer, nlohmann::json notes,
                     const nlohmann::json& generation_settings = {}) {
  Context& context = trainer.context();
  save_model(folder, trainer.model().options(), trainer.weights(), context, generation_settings);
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
  notes["step"] = trainer.steps();
  notes["examples_seen"] = trainer.examples_seen();
  write_json(folder / RunFolder::state_file, notes);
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
  return notes;
}

template <class Scalar>
void restore_checkpoint(const std::filesystem::path& folder, Trainer<Scalar>& trainer) {
  std::map<std::string, Tensor> stored = read_tensors(folder / RunFolder::optimizer_file);
  const EncoderDecoder<Scalar> model = load_model<Scalar>(folder);
  for_each_parameter(model.weights(), [&](const Parameter& parameter, const Tensor& tensor) {
    stored[parameter.path.str()] = tensor;
  });
  trainer.restore(read_checkpoint_notes(folder).get<Index>("step"),
                  [&](const std::string& name, const Piece& piece, MatrixView<RealOf<Scalar>> values) {
                    require(stored.contains(name), folder.string(), "the checkpoint has no ", name);
                    require_shape(stored[name].shape(), piece.whole, folder.string(), name);
                    const TensorView own = stored[name].view().block(piece.rows, piece.cols);
                    for (Index i = 0; i < own.rows; ++i)
                      kernels::read_row(trainer.context().isa(), own, i, values.row(i));
                  });
}

}  // namespace switchyard
