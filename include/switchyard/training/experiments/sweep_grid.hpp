// The settings that a sweep compares.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>

#include <switchyard/core/initialize.hpp>
#include <switchyard/models/options.hpp>

namespace switchyard {

enum class Precision : std::uint8_t {
  float32,
  selective,  ///< bfloat16, with a float32 router.
  bfloat16,   ///< The router too.
};

constexpr std::string_view name_of(Precision precision) {
  return precision == Precision::float32     ? "float32"
         : precision == Precision::selective ? "selective"
                                             : "bfloat16";
}

/// Without experts the model is dense, and the next three are at their defaults.
struct Setting {
  std::optional<Index> experts{};
  Capacity capacity = factor(1.25);
  Index top_k = 1;
  /// Unset: a selection bias balances the experts, and no loss does.
  std::optional<double> balance_weight = RoutingOptions{}.balance_weight;
  Precision precision = Precision::float32;
  double initial_scale = Initialization{}.scale;

  friend bool operator==(const Setting&, const Setting&) = default;

  /// One for each thing that a sweep can vary, empty where it does not apply.
  [[nodiscard]] List<std::string> words() const {
    const auto if_sparse = [&](const std::string& word) { return experts ? word : ""; };
    return {experts ? concat(*experts, " experts") : "dense",
            if_sparse(concat("top-", top_k)),
            if_sparse((capacity.kind() == Capacity::Kind::factor ? "factor " : "") + capacity.label()),
            if_sparse("balance " + (balance_weight ? shortest_decimal(*balance_weight) : "by bias")),
            std::string(name_of(precision)),
            "init " + shortest_decimal(initial_scale)};
  }

  [[nodiscard]] ModelOptions applied_to(ModelOptions model) const {
    if (!experts) return model.dense();
    RoutingOptions& routing = model.block.routing;
    model.block.experts = experts;
    routing.capacity = capacity;
    routing.evaluation_capacity.reset();
    routing.top_k = top_k;
    routing.balance_weight = balance_weight.value_or(0);
    routing.selection_bias = routing.selection_bias || !balance_weight;
    routing.bfloat16_router = precision == Precision::bfloat16;
    // Each of these two applies to one kind of top_k only, and a sweep may have both kinds.
    routing.renormalize = routing.renormalize && top_k > 1;
    if (top_k > 1) routing.reroute_rounds = 0;
    require(model.has_switch_layers(), "sweep", "the model has no Switch layer: give it at least 2 blocks");
    return model;
  }
};

struct SweepGrid {
  List<std::optional<Index>> experts{8};  ///< Unset: dense.
  List<Capacity> capacities{Setting{}.capacity};
  List<Index> top_ks{1};
  List<std::optional<double>> balance_weights{Setting{}.balance_weight};  ///< Unset: a selection bias.
  List<Precision> precisions{Precision::float32};
  List<double> initial_scales{Setting{}.initial_scale};
  bool equal_slots = false;  ///< Divides each factor by top_k, as the paper's capacity has no k in it.

  /// Every distinct combination. The first has the first value of each list.
  [[nodiscard]] List<Setting> settings() const {
    List<Setting> all(1);
    const auto vary = [&](auto Setting::* field, const auto& values) {
      require(!values.empty(), "sweep", "each list needs at least one value");
      for (Setting setting : std::exchange(all, {})) {
        for (const auto& value : values) {
          setting.*field = value;
          all.push_back(setting);
        }
      }
    };
    vary(&Setting::experts, experts);
    vary(&Setting::top_k, top_ks);
    vary(&Setting::capacity, capacities);
    vary(&Setting::balance_weight, balance_weights);
    vary(&Setting::precision, precisions);
    vary(&Setting::initial_scale, initial_scales);

    List<Setting> distinct;
    for (Setting setting : all) {
      require_positive(setting.top_k, "sweep", "top_k");
      if (equal_slots) setting.capacity = divided(setting.capacity, setting.top_k);
      if (!setting.experts) {
        setting = {.precision = std::min(setting.precision, Precision::selective),
                   .initial_scale = setting.initial_scale};
      }
      if (!std::ranges::contains(distinct, setting)) distinct.push_back(setting);
    }
    return distinct;
  }

 private:
  /// Rounded down to twelve decimals, since a hair too much would round the capacity up by a whole slot.
  static Capacity divided(const Capacity& capacity, Index parts) {
    if (capacity.kind() != Capacity::Kind::factor || parts == 1) return capacity;
    return factor(std::floor(std::round(capacity.factor() * 1e12) / static_cast<double>(parts)) / 1e12);
  }
};

/// The words of `setting` that tell it from the others.
inline std::string label_among(const Setting& setting, const List<Setting>& all) {
  const List<std::string> words = setting.words();
  std::string label;
  for (Index i = 0; i < words.size(); ++i) {
    const auto differs = [&](const Setting& other) {
      return !other.words()[i].empty() && other.words()[i] != words[i];
    };
    if (!words[i].empty() && std::ranges::any_of(all, differs))
      label += (label.empty() ? "" : ", ") + words[i];
  }
  return label.empty() ? words[0] : label;
}

}  // namespace switchyard
