// An optimizer's options in a run's identity, where they are the objects `optimizer` and `schedule`. An
// option that is off is left out, as it is in the runs that began before it existed.
#pragma once

#include <string>

#include <switchyard/io/formats/json.hpp>
#include <switchyard/training/optimizer.hpp>

namespace switchyard {

inline nlohmann::json to_json(const OptimizerOptions& options) {
  nlohmann::json optimizer = {{"name", "adafactor"}};
  if (const auto* adamw = std::get_if<AdamW>(&options.rule)) {
    optimizer = {{"name", "adamw"},
                 {"beta1", adamw->beta1},
                 {"beta2", adamw->beta2},
                 {"epsilon", adamw->epsilon},
                 {"table_rate", adamw->table_rate}};
    if (adamw->scales_queries) optimizer["scales_queries"] = true;
  }
  optimizer["weight_decay"] = options.weight_decay;
  optimizer["clip_norm"] = options.clip_norm;
  if (options.has_new_routers) optimizer["has_new_routers"] = true;
  if (options.new_weights_rate != 0) optimizer["new_weights_rate"] = options.new_weights_rate;
  const Schedule& schedule = options.schedule;
  return {{"optimizer", optimizer},
          {"schedule",
           {{"learning_rate", schedule.rate},
            {"warmup", schedule.warmup},
            {"decay", name_of(schedule.decay)},
            {"hold", schedule.hold},
            {"last", schedule.last}}}};
}

namespace detail {

inline Schedule schedule_from(const JsonObject& stored) {
  using Decay = Schedule::Decay;
  for (const Decay decay : {Decay::none, Decay::inverse_sqrt, Decay::linear}) {
    if (stored.get<std::string>("decay") != name_of(decay)) continue;
    return {stored.get<double>("learning_rate"), stored.get<Index>("warmup"), decay,
            stored.get<Index>("hold"), stored.get<Index>("last")};
  }
  stored.refuse("decay", "constant, inverse-sqrt or linear");
}

}  // namespace detail

inline OptimizerOptions optimizer_from(const JsonObject& identity) {
  const JsonObject stored = identity.object("optimizer");
  OptimizerOptions options{Adafactor{},
                           detail::schedule_from(identity.object("schedule")),
                           stored.get<double>("weight_decay"),
                           stored.get<double>("clip_norm"),
                           stored.get<bool>("has_new_routers", false),
                           stored.get<double>("new_weights_rate", 0)};
  const auto name = stored.get<std::string>("name");
  if (name == "adamw") {
    options.rule =
        AdamW{stored.get<double>("beta1"), stored.get<double>("beta2"), stored.get<double>("epsilon"),
              stored.get<double>("table_rate"), stored.get<bool>("scales_queries", false)};
  } else if (name != "adafactor") {
    stored.refuse("name", "adafactor or adamw");
  }
  return options;
}

}  // namespace switchyard
