// The `switchyard` key of config.json, which holds what transformers' keys cannot say.
#pragma once

#include <switchyard/io/folders/routing_json.hpp>
#include <switchyard/models/blocks/block_options.hpp>

namespace switchyard {

/// The version of the `switchyard` key that is written, and the newest that is read.
inline constexpr Index config_format_version = 2;

namespace detail {

inline nlohmann::json own_settings(const BlockOptions& block) {
  return {{"format_version", config_format_version},
          {"routing", to_json(block.routing)},
          {"expert_dropout", block.expert_dropout ? nlohmann::json(*block.expert_dropout) : nullptr}};
}

inline void read_own_settings(const JsonObject& own, BlockOptions& block) {
  if (own.get<Index>("format_version") > config_format_version) {
    own.refuse("format_version",
               concat("at most ", config_format_version, " for this version of Switchyard"));
  }
  require_known_keys(own, own_settings(block));
  if (own.has("routing")) block.routing = read_routing_options(own.object("routing"));
  block.expert_dropout = own.find<double>("expert_dropout");
}

}  // namespace detail
}  // namespace switchyard
