// The flags for capacity and routing.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include <switchyard/routing/options.hpp>
#include <switchyard/training/jobs.hpp>

#include "flags.hpp"

namespace cli {

inline constexpr const char* routing_group = "Routing";

inline sy::Capacity parse_factor(const std::string& text) {
  return text == "dropless" ? sy::dropless()
                            : sy::factor(parse_number<double>(text, "capacity factor", "dropless"));
}

inline sy::List<sy::Capacity> parse_factors(const std::vector<std::string>& words,
                                            sy::Library like = sy::Library::megatron) {
  sy::List<sy::Capacity> capacities;
  for (const std::string& word : words) capacities.push_back(parse_factor(word).like(like));
  return capacities;
}

struct CapacityFlags {
  std::optional<std::string> factor;
  std::optional<Index> slots;
  std::vector<std::string> layer_factors;
  sy::Library like = sy::Library::megatron;

  void add_to(CLI::App& app) {
    CLI::Option* first = app.add_option("--capacity-factor", factor,
                                        "An expert's slots over an even share of the tokens, or 'dropless'")
                             ->group(routing_group);
    app.add_option("--capacity", slots, "Slots for each expert, instead of a factor")
        ->excludes(first)
        ->group(routing_group);
  }
  [[nodiscard]] std::optional<sy::Capacity> get() const {
    if (slots) return sy::slots(*slots);
    return factor.transform([&](const std::string& text) { return parse_factor(text).like(like); });
  }
  void add_layers_to(CLI::App& app) {
    app.add_option("--layer-factors", layer_factors,
                   "A factor or 'dropless' for each Switch layer, the encoder's first")
        ->delimiter(',')
        ->default_str("")
        ->excludes("--capacity-factor", "--capacity")
        ->group(routing_group);
    add_choice<sy::Library>(app, "--like", like, choices_for(sy::Library{}),
                            "Count those factors' slots by this library's formula")
        ->group(routing_group);
  }
  [[nodiscard]] sy::ModelOptions applied_to(sy::ModelOptions model) const {
    sy::require(like == sy::Library::megatron || factor || !layer_factors.empty(), "--like",
                "needs --capacity-factor or --layer-factors");
    if (const std::optional<sy::Capacity> capacity = get()) model.set_capacity(*capacity);
    if (!layer_factors.empty()) model.set_capacities(parse_factors(layer_factors, like));
    return model;
  }
};

/// A dense model would ignore these flags.
inline void refuse_expert_flags(const CLI::App& app, const sy::ModelOptions& model) {
  for (const CLI::Option* flag : app.get_options()) {
    const bool needs_experts = flag->get_group() == routing_group || flag->get_name() == "--expert-dropout" ||
                               flag->get_name().starts_with("--shared-") ||
                               flag->get_name().starts_with("--freeze-");
    sy::require(model.has_switch_layers() || !needs_experts || flag->count() == 0, flag->get_name(),
                "the model is dense: it has no routers or experts for this flag to change");
  }
}

inline void say_it_began_with_look_ahead(const std::string& run) {
  remarks["began_with_look_ahead"] = true;
  note(run + " began under format version 1, whose decoder looked ahead. Its losses from then are too low");
}

inline void say_if_looking_ahead(const sy::ModelOptions& model) {
  if (!model.decoder_looks_ahead() || remarks.contains("look_ahead")) return;
  remarks["look_ahead"] = true;
  note("The decoder fills its slots with look-ahead, so later labels leak into each loss");
}

/// The kind of flag follows the option's type.
template <class T>
CLI::Option* add_flag_for(CLI::App& app, const std::string& name, T& option, const std::string& help) {
  if constexpr (std::same_as<T, bool>) {
    return app.add_flag(name, option, help);
  } else if constexpr (std::is_arithmetic_v<T>) {
    return app.add_option(name, option, help);
  } else if constexpr (std::is_enum_v<T>) {
    return add_choice<T>(app, name, option, std::span<const T>(choices_for(option)), help);
  } else if constexpr (std::is_enum_v<typename T::value_type>) {
    using Choice = T::value_type;
    return add_choice<Choice>(app, name, option, std::span<const Choice>(choices_for(Choice{})), help);
  } else {
    sy::fail(name, "this option has flags of its own");
  }
}

/// Everything about routing but the capacity.
struct RoutingFlags {
  sy::RoutingOptions given;
  std::map<std::string_view, const CLI::Option*> flags;

  /// The command has flags of its own for the options that it names in `left_out`.
  void add_to(CLI::App& app, bool for_training, const std::set<std::string_view>& left_out = {}) {
    using Flag = sy::RoutingField::Flag;
    sy::RoutingOptions::for_each_field([&](const sy::RoutingField& field, auto member) {
      if (field.flag == Flag::none || (field.flag == Flag::in_training && !for_training) ||
          left_out.contains(field.key))
        return;
      std::string name = "--" + std::string(field.key);
      std::ranges::replace(name, '_', '-');
      flags[field.key] = add_flag_for(app, name, given.*member, std::string(field.help))
                             ->default_str("")
                             ->group(routing_group);
    });
  }

  [[nodiscard]] bool has(std::string_view key) const {
    return flags.contains(key) && flags.at(key)->count() > 0;
  }

  void apply(sy::RoutingOptions& routing) const {
    sy::RoutingOptions::for_each_field([&](const sy::RoutingField& field, auto member) {
      if (has(field.key)) routing.*member = given.*member;
    });
  }

  /// A new model's family may renormalise its gates, which a single choice cannot.
  void apply_to_new(sy::RoutingOptions& routing, bool is_top_1) const {
    if (is_top_1) routing.renormalize = false;
    apply(routing);
  }

  /// Puts these flags on top of a trained model's routing. False if no gate scale keeps its function.
  template <class Scalar>
  bool apply_to(sy::EncoderDecoder<Scalar>& trained,
                const std::optional<std::filesystem::path>& checkpoint = {}) const {
    sy::RoutingOptions routing = trained.options().block.routing;
    apply(routing);
    sy::require(!has("top_k") || routing.top_k != 1 || !routing.renormalize || has("renormalize"), "--top-k",
                "this model divides its gates by their sum, which would make a single gate 1: add "
                "--renormalize=false to use the router's own score");
    const sy::GateFit fit = sy::reroute(
        trained, routing, has("gate_scale") ? std::optional(given.gate_scale) : std::nullopt, checkpoint);
    if (fit == sy::GateFit::rescaled)
      note(fmt::format("The gates are scaled by {:g}, so that this upcycled model keeps its function",
                       trained.options().block.routing.gate_scale));
    say_if_looking_ahead(trained.options());
    return fit != sy::GateFit::lost;
  }

  static constexpr const char* other_gates =
      "The model was trained with other gates: this --top-k, --renormalize or --scoring changes the size of "
      "each Switch layer's output, and no one --gate-scale undoes that";
};

}  // namespace cli
