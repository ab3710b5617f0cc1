// A run's identity: the settings, the data and the starting weights that decide its course. A run is resumed
// only under the identity that it began with, which training.json keeps under the key `recipe`.
#pragma once

#include <filesystem>
#include <string>

#include <switchyard/io/families/t5.hpp>
#include <switchyard/training/runs/checkpoint_folder.hpp>
#include <switchyard/training/trainer.hpp>

namespace switchyard {

/// What decides a run's course, apart from its weights and their type.
template <class Options>
nlohmann::json identity_of(const Options& model, const TrainerOptions& options, const Dataset& data) {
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
  return {{"model", detail::Family<Options>::write(model)},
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
template <class Scalar, class Model>
nlohmann::json identity_of(const Trainer<Scalar, Model>& trainer, const Dataset& data) {
  nlohmann::json identity = identity_of(trainer.model().options(), trainer.options(), data);
  identity["dtype"] = name_of(dtype_of<Scalar>());
  identity["frozen_weights"] = hexadecimal(trainer.frozen_fingerprint());
  return identity;
}

/// A stored identity in the present format, where both are flattened. Version 1 had no gate scale and no
/// choice of filling. It also recorded options that had no effect, and are now refused: any routing of a
/// dense model, and what would train a teacher's routers.
inline nlohmann::json migrated_identity(nlohmann::json stored, const nlohmann::json& given) {
  for (const std::string model : {"/model/", "/teacher/"}) {
    const std::string own = model + "switchyard/";
    if (stored.value(own + "format_version", 0) != 1) continue;
    const bool is_dense = !stored.contains(model + "num_experts");
    for (const auto& item : given.items()) {
      const std::string& key = item.key();
      const bool trains_routers = key.ends_with("_weight") || key.find("jitter") != std::string::npos;
      const bool had_no_effect = (is_dense && key.starts_with(own)) ||
                                 (model == "/teacher/" && key.starts_with(model) && trains_routers);
      if (had_no_effect || key == own + "routing/filling") stored[key] = item.value();
    }
    if (is_dense) {
      std::erase_if(stored.get_ref<nlohmann::json::object_t&>(), [&](const auto& entry) {
        return entry.first.starts_with(own) && !given.contains(entry.first);
      });
    }
    stored[own + "format_version"] = config_format_version;
    stored[own + "routing/gate_scale"] = 1;
  }
  if (stored.value("/format_version", 0) == 1) stored["/format_version"] = checkpoint_format_version;
  return stored;
}

/// Whether the run that wrote this training.json began under version 1, with a decoder that saw later labels.
inline bool began_with_look_ahead(const JsonObject& state) {
  const nlohmann::json stored = state.at("recipe").flatten();
  const std::string own = "/model/switchyard/";
  const bool looked_ahead =
      stored.value(own + "format_version", 0) == 1 && stored.contains("/model/num_experts") &&
      stored.value(own + "routing/capacity", nlohmann::json()) != "dropless" &&
      stored.value(own + "routing/top_k", 1) + stored.value(own + "routing/reroute_rounds", 0) > 1;
  return state.get<bool>("began_with_look_ahead", looked_ahead);
}

/// The split on which the run with this identity began.
inline const DataSplit& split_of_run(const nlohmann::json& stored, const DataSplit& data) {
  const auto fingerprint = stored.flatten().value("/data/fingerprint", nlohmann::json());
  return data.periodic && fingerprint == hexadecimal(data.periodic->training.fingerprint) ? *data.periodic
                                                                                          : data;
}

inline void require_same_identity(const nlohmann::json& stored, const nlohmann::json& given,
                                  const std::filesystem::path& folder) {
  const nlohmann::json now = given.flatten();
  const nlohmann::json then = migrated_identity(stored.flatten(), now);
  for (const nlohmann::json* side : {&then, &now}) {
    for (const auto& item : side->items()) {
      const auto value = [&](const nlohmann::json& identity) {
        return identity.value(item.key(), nlohmann::json());
      };
      require(value(then) == value(now), folder.string(), "cannot resume: ", item.key().substr(1), " was ",
              value(then), " and is now ", value(now),
              item.key() == "/schedule/last"
                  ? ". A linear schedule fixes the number of steps: only the others can be extended"
              : item.key().starts_with("/data/")
                  ? ". The data, the tokenizer or a length is not what the run began with, or the changelog "
                    "says that such a file is now read otherwise"
                  : ". Resume with the settings that the run began with");
    }
  }
}

}  // namespace switchyard
