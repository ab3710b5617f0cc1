// The flags for capacity and routing.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <switchyard/routing/options.hpp>
#include <switchyard/training/runs/gate_scale.hpp>

#include "flags.hpp"

namespace cli {

inline constexpr const char* routing_group = "Routing";

inline sy::Capacity parse_factor(const std::string& text) {
  return text == "dropless" ? sy::dropless()
                            : sy::factor(parse_number<double>(text, "capacity factor", "dropless"));
}

inline sy::List<sy::Capacity> parse_factors(const std::vector<std::string>& words) {
  sy::List<sy::Capacity> capacities;
  for (const std::string& word : words) capacities.push_back(parse_factor(word));
  return capacities;
}

struct CapacityFlags {
  std::optional<std::string> factor;
  std::optional<Index> slots;

  void add_to(CLI::App& app) {
    CLI::Option* first = app.add_option("--capacity-factor", factor, "Slots for each token, or 'dropless'")
                             ->group(routing_group);
    app.add_option("--capacity", slots, "Slots for each expert, instead of a factor")
        ->excludes(first)
        ->group(routing_group);
  }
  [[nodiscard]] std::optional<sy::Capacity> get() const {
    if (slots) return sy::slots(*slots);
    return factor ? std::optional(parse_factor(*factor)) : std::nullopt;
  }
  void apply(sy::RoutingOptions& routing) const {
    if (!get()) return;
    routing.capacity = get();
    routing.evaluation_capacity.reset();
  }
};

/// A dense model would ignore these flags.
inline void refuse_expert_flags(const CLI::App& app, const sy::ModelOptions& model) {
  for (const CLI::Option* flag : app.get_options()) {
    const bool needs_experts = flag->get_group() == routing_group || flag->get_name() == "--expert-dropout" ||
                               flag->get_name().starts_with("--freeze-");
    sy::require(model.has_switch_layers() || !needs_experts || flag->count() == 0, flag->get_name(),
                "the model is dense: it has no routers or experts for this flag to change");
  }
}

inline constexpr const char* began_with_look_ahead =
    "This run began under format version 1, whose decoder looked ahead. Its losses from then are too low";

inline void say_if_looking_ahead(const sy::ModelOptions& model) {
  if (!model.decoder_looks_ahead() || remarks.contains("look_ahead")) return;
  remarks["look_ahead"] = true;
  note("The decoder fills its slots with look-ahead, so later labels leak into each loss");
}

/// Everything about routing but the capacity.
struct RoutingFlags {
  std::optional<sy::Group> group;
  std::optional<sy::Priority> priority;
  std::optional<Index> top_k;
  std::optional<Index> reroute_rounds;
  bool renormalize = false;
  std::optional<double> balance_weight;
  std::optional<double> z_weight;
  std::optional<double> jitter;
  std::optional<sy::Filling> filling;
  std::optional<double> gate_scale;

  void add_to(CLI::App& app, bool for_training) {
    add(app, "--top-k", top_k, "Experts for each token");
    add_order_to(app);
    if (!for_training) return;
    add(app, "--balance-weight", balance_weight, "Weight of the balancing loss (0.01)");
    add_regularizers_to(app);
  }

  void add_order_to(CLI::App& app) {
    add_choice(app, "--group", group, {sy::Group::batch, sy::Group::sequence},
               "The tokens that compete for slots")
        ->group(routing_group);
    add_choice(app, "--priority", priority, {sy::Priority::position, sy::Priority::probability},
               "Who is served first, in the encoder")
        ->group(routing_group);
    add_choice(app, "--filling", filling, {sy::Filling::causal, sy::Filling::look_ahead},
               "Whether a later token can take a token's slot (default: causal in the decoder only)")
        ->group(routing_group);
    add(app, "--gate-scale", gate_scale, "Multiplies the gates");
    app.add_flag("--renormalize", renormalize, "Divide a token's gates by their sum")->group(routing_group);
    add(app, "--reroute-rounds", reroute_rounds, "Further choices that an overflowed token may try");
  }

  void add_regularizers_to(CLI::App& app) {
    add(app, "--z-weight", z_weight, "Weight of the router z-loss (0)");
    add(app, "--jitter", jitter, "Noise on the router's input (0.01)");
  }

  static CLI::Option* add(CLI::App& app, const std::string& flag, auto& value, const std::string& help) {
    return app.add_option(flag, value, help)->group(routing_group);
  }

  void apply(sy::RoutingOptions& routing) const {
    override_with(group, routing.group);
    override_with(priority, routing.priority);
    routing.renormalize = routing.renormalize || renormalize;
    override_with(top_k, routing.top_k);
    override_with(reroute_rounds, routing.reroute_rounds);
    override_with(balance_weight, routing.balance_weight);
    override_with(z_weight, routing.z_weight);
    override_with(jitter, routing.jitter);
    override_with(filling, routing.filling);
    override_with(gate_scale, routing.gate_scale);
  }

  /// Keeps the size of a trained model's outputs where the flags change its gates. False if no scale does.
  template <class Scalar>
  bool fit_gate_scale(const sy::EncoderDecoder<Scalar>& trained, sy::RoutingOptions& routing) const {
    if (gate_scale || !trained.options().has_switch_layers()) return true;
    routing.validate(trained.options().block.experts.value_or(0));
    const std::optional<double> scale = sy::gate_scale_for(trained, routing);
    if (scale && *scale != routing.gate_scale) {
      note(fmt::format("The gates are scaled by {:g}, so that this upcycled model keeps its function",
                       *scale));
      routing.gate_scale = *scale;
    }
    return scale.has_value();
  }

  /// For a command that only measures, and so shows what other gates cost.
  void apply_to_measure(sy::EncoderDecoder<float>& trained, sy::ModelOptions options) const {
    apply(options.block.routing);
    if (!fit_gate_scale(trained, options.block.routing)) note(other_gates);
    trained.set_options(options);
    say_if_looking_ahead(options);
  }

  static constexpr const char* other_gates =
      "The model was trained with other gates: this --top-k or --renormalize changes the size of each Switch "
      "layer's output, and no one --gate-scale undoes that";
};

}  // namespace cli
