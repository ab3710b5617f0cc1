// The settings of a plain LoRA adapter, from adapter_config.json. Every other kind is refused.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include <switchyard/io/formats/json.hpp>

namespace switchyard::detail {

inline constexpr const char* merge_it_with_peft = "save the model after peft's merge_and_unload()";

class LoraConfig {
 public:
  explicit LoraConfig(const std::filesystem::path& file) : config_(JsonObject::read(file)) {
    require(config_.has("peft_type"), config_.source(),
            "only peft's adapters are read, and peft_type is missing");
    if (config_.at("peft_type") != "LORA") refuse("peft_type");
    if (config_.get<std::string>("bias", "none") != "none") refuse("bias");
    require_untouched_base();
    // peft's variants are all off by default, so one that is newer than this list is refused too.
    for (const auto& item : config_.values().items()) {
      const nlohmann::json& value = item.value();
      const bool is_off = value.empty() || value == false;
      if (!is_off && !std::ranges::contains(understood_keys, item.key())) refuse(item.key());
    }
  }

  /// The s in W + s · B A, which is α / r, or α / √r for rank-stabilised LoRA.
  [[nodiscard]] double scale(const std::string& module, Index rank) const {
    const auto usual_rank = config_.get<Index>("r", 8);
    const bool ranks_vary = config_.has("rank_pattern") && !config_.at("rank_pattern").empty();
    require(ranks_vary || rank == usual_rank, config_.source(), "r is ", usual_rank, ", but the adapter of ",
            module, " has rank ", rank);
    const auto r = static_cast<double>(rank);
    return alpha(module) / (config_.get<bool>("use_rslora", false) ? std::sqrt(r) : r);
  }

  /// False where a list of target_modules leaves this one out, so that peft would ignore its tensors.
  [[nodiscard]] bool may_target(const std::string& module) const {
    if (!config_.has("target_modules") || !config_.at("target_modules").is_array()) return true;
    const nlohmann::json& targets = config_.at("target_modules");
    return std::ranges::any_of(targets, [&](const nlohmann::json& target) {
      return target.is_string() && ends_with_parts(module, target.get<std::string>());
    });
  }

 private:
  /// These are read here, or matter only in training, or decide which tensors the adapter has.
  static constexpr std::array<std::string_view, 26> understood_keys{"peft_type",
                                                                    "bias",
                                                                    "init_lora_weights",
                                                                    "r",
                                                                    "rank_pattern",
                                                                    "lora_alpha",
                                                                    "alpha_pattern",
                                                                    "use_rslora",
                                                                    "target_modules",
                                                                    "exclude_modules",
                                                                    "layers_to_transform",
                                                                    "layers_pattern",
                                                                    "modules_to_save",
                                                                    "ensure_weight_tying",
                                                                    "lora_dropout",
                                                                    "eva_config",
                                                                    "inference_mode",
                                                                    "runtime_config",
                                                                    "megatron_core",
                                                                    "qalora_group_size",
                                                                    "task_type",
                                                                    "auto_mapping",
                                                                    "base_model_name_or_path",
                                                                    "revision",
                                                                    "peft_version",
                                                                    "transformers_version"};

  static bool ends_with_parts(const std::string& module, const std::string& ending) {
    return module == ending || module.ends_with("." + ending);
  }

  [[noreturn]] void refuse(const std::string& key) const {
    fail(config_.source(), key, " is ", excerpt(config_.at(key)),
         ", and only a plain LoRA adapter is merged: ", merge_it_with_peft);
  }

  /// PiSSA, OLoRA, LoftQ and their like change the base weights before the adapter is added.
  void require_untouched_base() const {
    const std::string key = "init_lora_weights";
    if (!config_.has(key) || config_.at(key).is_boolean()) return;
    const auto method = config_.get<std::string>(key);
    if (method != "gaussian" && method != "eva" && method != "orthogonal") refuse(key);
  }

  /// A key of alpha_pattern is a regular expression for the end of a name. Those that spell it out are read.
  [[nodiscard]] bool matches(const std::string& pattern, const std::string& module) const {
    std::string name = pattern;
    const bool is_whole = name.starts_with('^');
    if (is_whole) name.erase(0, 1);
    for (std::size_t place = 0; (place = name.find("\\.")) != std::string::npos;) name.erase(place, 1);
    require(name.find_first_of("\\^$*+?|()[]{}") == std::string::npos, config_.source(),
            "alpha_pattern has the regular expression ", pattern,
            ", and only names are read: ", merge_it_with_peft);
    return is_whole ? module == name : ends_with_parts(module, name);
  }

  [[nodiscard]] double alpha(const std::string& module) const {
    std::optional<double> own;
    if (config_.has("alpha_pattern")) {
      const JsonObject patterns = config_.object("alpha_pattern");
      for (const auto& item : patterns.values().items()) {
        if (!matches(item.key(), module)) continue;
        // peft takes the first, but sorts them when it saves, so the one that was trained with is unknown.
        const auto value = patterns.get<double>(item.key());
        require(own.value_or(value) == value, config_.source(), "alpha_pattern gives the adapter of ", module,
                " two values");
        own = value;
      }
    }
    return own.value_or(config_.get<double>("lora_alpha", 8));
  }

  JsonObject config_;
};

}  // namespace switchyard::detail
