// A run's identity: the settings, the data and the starting weights that decide its course. A run is resumed
// only under the identity that it began with, which training.json keeps under the key `recipe`.
#pragma once

#include <filesystem>
#include <string>

#include <switchyard/io/families/t5.hpp>
#include <switchyard/training/runs/optimizer_json.hpp>
#include <switchyard/training/runs/trainer_state.hpp>
#include <switchyard/training/runs/version_one.hpp>
#include <switchyard/training/trainer.hpp>

namespace switchyard {

/// What decides a run's course, apart from its weights and their type.
template <class Options>
nlohmann::json identity_of(const Options& model, const TrainerOptions& options, const Dataset& data) {
  const nlohmann::json described = to_json(model);
  nlohmann::json identity = {
      {"model", described},
      {"batch_size", options.batch_size},
      {"accumulation", options.accumulation},
      {"seed", options.seed},
      {"initial_scale", options.initial_scale},
      {"freeze_experts", options.freeze_experts},
      {"freeze_routers", options.freeze_routers},
      {"data", {{"examples", data.size}, {"fingerprint", hexadecimal(data.fingerprint)}}}};
  identity.update(to_json(options.optimizer));
  // The rate counts unless the model says that it has no selection bias.
  if (described.flatten().value("/switchyard/routing/selection_bias", true))
    identity["optimizer"]["bias_rate"] = options.bias_rate;
  return identity;
}

/// All that decides a run's course.
template <class Scalar, class Model>
nlohmann::json identity_of(const Trainer<Scalar, Model>& trainer, const Dataset& data) {
  nlohmann::json identity = identity_of(trainer.model().options(), trainer.options(), data);
  identity["dtype"] = name_of(dtype_of<Scalar>());
  identity["frozen_weights"] = hexadecimal(trainer.frozen_fingerprint());
  return identity;
}

/// The optimizer that the run of `checkpoint` began with. Resume with it, since the usual one may have
/// changed.
inline OptimizerOptions optimizer_of_run(const std::filesystem::path& checkpoint) {
  return optimizer_from(read_checkpoint_notes(checkpoint).object("recipe"));
}

/// The gate scale of the trained model that the run of `checkpoint` began from: its teacher, if it has one.
inline double gate_scale_of_run(const std::filesystem::path& checkpoint) {
  const nlohmann::json identity = read_checkpoint_notes(checkpoint).at("recipe");
  const nlohmann::json model = identity.value("teacher", identity.value("model", nlohmann::json::object()));
  return model.flatten().value("/switchyard/routing/gate_scale", 1.0);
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
      const auto text = [&](const nlohmann::json& identity) {
        return value(identity).is_null() ? "not set" : value(identity).dump();
      };
      require(value(then) == value(now), folder.string(), "cannot resume: ", item.key().substr(1), " was ",
              text(then), " and is now ", text(now),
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
