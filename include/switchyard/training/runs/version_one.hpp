// What a run that began under format version 1 needs in order to go on.
#pragma once

#include <string>

#include <switchyard/io/families/t5.hpp>
#include <switchyard/training/data/dataset.hpp>
#include <switchyard/training/runs/checkpoint_folder.hpp>

namespace switchyard {

/// A stored identity in the present format, where both are flattened. A routing option that it lacks had its
/// default. Version 1 also recorded options that had no effect, and are now refused: any routing of a dense
/// model, and what would train a teacher's routers. Its runs go on with whichever filling is asked for.
inline nlohmann::json migrated_identity(nlohmann::json stored, const nlohmann::json& given) {
  const nlohmann::json defaults = to_json(RoutingOptions());
  for (const std::string model : {"/model/", "/teacher/"}) {
    const std::string own = model + "switchyard/";
    const int version = stored.value(own + "format_version", 0);
    if (version == 0) continue;
    stored[own + "format_version"] = config_format_version;
    for (const auto& option : defaults.items())
      stored.emplace(own + "routing/" + option.key(), option.value());
    if (version != 1) continue;
    const bool is_dense = !stored.contains(model + "num_experts");
    for (const auto& item : given.items()) {
      const std::string& key = item.key();
      const bool trains_routers = key.ends_with("_weight") || key.contains("jitter");
      const bool had_no_effect = (is_dense && key.starts_with(own)) ||
                                 (model == "/teacher/" && key.starts_with(model) && trains_routers);
      if (had_no_effect || key == own + "routing/filling") stored[key] = item.value();
    }
    if (is_dense) {
      std::erase_if(stored.get_ref<nlohmann::json::object_t&>(), [&](const auto& entry) {
        return entry.first.starts_with(own) && !given.contains(entry.first);
      });
    }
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
inline DataSplit split_of_run(const nlohmann::json& stored, const DataSplit& data) {
  const auto fingerprint = stored.flatten().value("/data/fingerprint", nlohmann::json());
  for (const DataSplit* split = &data; split != nullptr; split = split->earlier.get()) {
    if (fingerprint == hexadecimal(split->training.fingerprint)) return *split;
  }
  return data;
}

}  // namespace switchyard
