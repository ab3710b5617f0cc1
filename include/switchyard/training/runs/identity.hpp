// A run's identity: the settings, the data and the starting weights that decide its course. A run is resumed
// only under the identity that it began with, which training.json keeps under the key `recipe`.
#pragma once

#include <algorithm>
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
  List<std::string> changed;
  for (const nlohmann::json* side : {&then, &now}) {
    for (const auto& item : side->items()) {
      const bool differs =
          then.value(item.key(), nlohmann::json()) != now.value(item.key(), nlohmann::json());
      if (differs && !std::ranges::contains(changed, item.key())) changed.push_back(item.key());
    }
  }
  if (changed.empty()) return;
  // Causes come before their effects: another kind of model changes its other keys, and both change the data.
  const auto is_data = [](const std::string& key) { return key.starts_with("/data/"); };
  std::ranges::stable_sort(changed, {}, [&](const std::string& key) {
    return key == "/model/model_type" ? 0 : is_data(key) ? 3 : key.starts_with("/model/") ? 2 : 1;
  });
  const char* advice =
      changed[0] == "/schedule/last"
          ? "A linear schedule fixes the number of steps: only the others can be extended"
      : is_data(changed[0])
          ? "The data, the tokenizer or a length is not what the run began with, or the changelog "
            "says that such a file is now read otherwise"
          : "Resume with the settings that the run began with";
  changed.resize(std::min<Index>(changed.size(), 4));
  const auto change_of = [&](const std::string& key) {
    const auto text = [&](const nlohmann::json& identity) {
      const nlohmann::json value = identity.value(key, nlohmann::json());
      return value.is_null() ? "not set" : value.dump();
    };
    return concat(key.substr(1), " was ", text(then), " and is now ", text(now));
  };
  fail(folder.string(), "cannot resume: ", listed(changed, ", ", change_of), ". ", advice);
}

}  // namespace switchyard
