// Everything that decides where tokens go, and what the router is taught.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include <switchyard/core/random.hpp>
#include <switchyard/routing/capacity.hpp>

namespace switchyard {

/// The tokens that compete for one set of slots.
enum class Group : std::uint8_t { batch, sequence };

constexpr std::string_view name_of(Group group) { return group == Group::batch ? "batch" : "sequence"; }

/// Who is served first within a group.
enum class Priority : std::uint8_t {
  position,
  probability,  ///< The tokens with the highest score for their first choice, in each round.
  gate,         ///< Each expert keeps its largest gates, whichever of a token's choices they are.
};

constexpr std::string_view name_of(Priority priority) {
  constexpr std::array names{"position", "probability", "gate"};
  return names[static_cast<std::size_t>(priority)];
}

/// How a token's logits h become its scores.
enum class Scoring : std::uint8_t { softmax, sigmoid };

constexpr std::string_view name_of(Scoring scoring) {
  return scoring == Scoring::softmax ? "softmax" : "sigmoid";
}

/// Whether a token can lose a slot to a token that comes after it.
enum class Filling : std::uint8_t {
  causal,      ///< It cannot: a token takes all its choices and reroutes before the next token takes any.
  look_ahead,  ///< It can: all first choices are placed before any second choice, in the order of priority.
};

constexpr std::string_view name_of(Filling filling) {
  return filling == Filling::causal ? "causal" : "look-ahead";
}

constexpr std::array<Group, 2> choices_for(Group /*kind*/) { return {Group::batch, Group::sequence}; }
constexpr std::array<Priority, 3> choices_for(Priority /*kind*/) {
  return {Priority::position, Priority::probability, Priority::gate};
}
constexpr std::array<Scoring, 2> choices_for(Scoring /*kind*/) {
  return {Scoring::softmax, Scoring::sigmoid};
}
constexpr std::array<Filling, 2> choices_for(Filling /*kind*/) {
  return {Filling::causal, Filling::look_ahead};
}

/// How files and command lines refer to a routing option.
struct RoutingField {
  enum class Flag : std::uint8_t { always, in_training, none };

  std::string_view key;  ///< In JSON. Its flag has hyphens for the underscores.
  Flag flag = Flag::none;
  std::string_view help{};
};

struct RoutingOptions {
  std::optional<Capacity> capacity{};             ///< Unset: factor 1.25 in training, and dropless otherwise.
  std::optional<Capacity> evaluation_capacity{};  ///< Unset: as `capacity`.
  Group group = Group::batch;
  Index top_k = 1;
  bool renormalize = false;  ///< Divides the gates by their sum over all k choices, served or not.
  Priority priority = Priority::position;
  Index reroute_rounds = 0;  ///< Round r offers each overflowed token to its (r + 1)-th choice.
  bool fixed_shape = false;  ///< Every expert computes all its slots, as in the paper. Same results.
  double jitter = 0.01;      ///< In training, the router's input is scaled by U(1 − jitter, 1 + jitter).
  double balance_weight = 0.01;
  double z_weight = 0;
  bool bfloat16_router = false;      ///< Only for repeating the paper's comparison of precisions.
  std::optional<Filling> filling{};  ///< Unset: causal in a decoder, and look-ahead elsewhere.
  double gate_scale = 1;             ///< Multiplies the gates, after any renormalisation.
  Scoring scoring = Scoring::softmax;
  bool selection_bias = false;  ///< Experts are ranked by score + bias. The gates use the score alone.
  Index expert_groups = 1;      ///< The experts form this many equal groups,
  Index top_groups = 1;         ///< and a token chooses within this many, by each group's two best scores.

  /// Calls `visitor(RoutingField, pointer to the member)` for each option.
  static void for_each_field(const auto& visitor) {
    using Field = RoutingField;
    using Self = RoutingOptions;
    constexpr auto always = Field::Flag::always;
    constexpr auto in_training = Field::Flag::in_training;
    visitor(Field{"capacity"}, &Self::capacity);
    visitor(Field{"evaluation_capacity"}, &Self::evaluation_capacity);
    visitor(Field{"group", always, "The tokens that compete for slots"}, &Self::group);
    visitor(Field{"top_k", always, "Experts for each token"}, &Self::top_k);
    visitor(Field{"renormalize", always, "Divide a token's gates by their sum"}, &Self::renormalize);
    visitor(Field{"priority", always, "Who is served first. In a decoder it needs --filling look-ahead"},
            &Self::priority);
    visitor(Field{"reroute_rounds", always, "Further choices that an overflowed token may try"},
            &Self::reroute_rounds);
    visitor(Field{"fixed_shape"}, &Self::fixed_shape);
    visitor(Field{"jitter", in_training, "Noise on the router's input (0.01)"}, &Self::jitter);
    visitor(Field{"balance_weight", in_training, "Weight of the balancing loss (0.01)"},
            &Self::balance_weight);
    visitor(Field{"z_weight", in_training, "Weight of the router z-loss (0)"}, &Self::z_weight);
    visitor(Field{"bfloat16_router"}, &Self::bfloat16_router);
    visitor(
        Field{"filling", always, "Whether later tokens can take a slot first (default: not in the decoder)"},
        &Self::filling);
    visitor(Field{"gate_scale", always, "Multiplies the gates"}, &Self::gate_scale);
    visitor(Field{"scoring", always, "How logits become scores"}, &Self::scoring);
    visitor(
        Field{"selection_bias", in_training, "Rank experts by score plus a bias, which evens out their load"},
        &Self::selection_bias);
    visitor(Field{"expert_groups", always, "Equal groups that the experts form (1)"}, &Self::expert_groups);
    visitor(Field{"top_groups", always, "Groups of experts that a token may choose from (1)"},
            &Self::top_groups);
  }

  [[nodiscard]] Capacity capacity_in(const Mode& mode) const {
    if (!mode.training && evaluation_capacity) return *evaluation_capacity;
    // A small call has few slots for each expert, so any factor would cost it many of its tokens.
    return capacity.value_or(mode.training ? factor(1.25) : dropless());
  }

  /// Whether a later token can take a token's slot. With one choice each, in token order, it never can.
  [[nodiscard]] bool looks_ahead() const {
    return filling != Filling::causal && (top_k > 1 || reroute_rounds > 0 || priority != Priority::position);
  }

  /// How many of `experts` a token may choose from.
  [[nodiscard]] Index eligible(Index experts) const { return experts / expert_groups * top_groups; }

  void validate(Index experts) const {
    constexpr std::string_view operation = "routing";
    require_positive(experts, operation, "the number of experts");
    require(top_k >= 1 && top_k <= experts, operation, "top_k must be from 1 to the number of experts, ",
            experts, ", got ", top_k);
    require(expert_groups >= 1 && experts % expert_groups == 0, operation, "expert_groups must divide the ",
            experts, " experts, got ", expert_groups);
    require(top_groups >= 1 && top_groups <= expert_groups, operation,
            "top_groups must be from 1 to expert_groups, ", expert_groups, ", got ", top_groups);
    require(top_k <= eligible(experts), operation, "top_k is ", top_k, ", but top_groups leaves only ",
            eligible(experts), " experts to choose from");
    require(
        !renormalize || top_k > 1, operation,
        "renormalize needs top_k above 1: a single gate would always be 1, and the router would not learn");
    require(reroute_rounds >= 0, operation, "reroute_rounds must not be negative, got ", reroute_rounds);
    require(reroute_rounds == 0 || top_k == 1, operation, "reroute_rounds needs top_k = 1, got ", top_k);
    require(filling != Filling::causal || priority == Priority::position, operation,
            "causal filling serves tokens in their order, so it cannot have priority by ", name_of(priority));
    require_above_zero(gate_scale, operation, "gate_scale");
    require_fraction(jitter, operation, "jitter");
    require_not_negative(balance_weight, operation, "balance_weight");
    require_not_negative(z_weight, operation, "z_weight");
  }
};

}  // namespace switchyard
