// Everything that decides where tokens go, and what the router is taught.
#pragma once

#include <cstdint>
#include <optional>

#include <switchyard/core/random.hpp>
#include <switchyard/routing/capacity.hpp>

namespace switchyard {

/// The tokens that compete for one set of slots.
enum class Group : std::uint8_t { batch, sequence };

constexpr std::string_view name_of(Group group) { return group == Group::batch ? "batch" : "sequence"; }

/// Who is served first within a group.
enum class Priority : std::uint8_t { position, probability };

constexpr std::string_view name_of(Priority priority) {
  return priority == Priority::position ? "position" : "probability";
}

/// Whether a token can lose a slot to a token that comes after it.
enum class Filling : std::uint8_t {
  causal,      ///< It cannot: a token takes all its choices and reroutes before the next token takes any.
  look_ahead,  ///< It can: all first choices are placed before any second choice, in the order of priority.
};

constexpr std::string_view name_of(Filling filling) {
  return filling == Filling::causal ? "causal" : "look-ahead";
}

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

  [[nodiscard]] Capacity capacity_in(const Mode& mode) const {
    if (!mode.training && evaluation_capacity) return *evaluation_capacity;
    // A small call has few slots for each expert, so any factor would cost it many of its tokens.
    return capacity.value_or(mode.training ? factor(1.25) : dropless());
  }

  /// Whether a later token can take a token's slot. With one choice each, in token order, it never can.
  [[nodiscard]] bool looks_ahead() const {
    return filling != Filling::causal && (top_k > 1 || reroute_rounds > 0 || priority != Priority::position);
  }

  void validate(Index experts) const {
    constexpr std::string_view operation = "routing";
    require_positive(experts, operation, "the number of experts");
    require(top_k >= 1 && top_k <= experts, operation, "top_k must be from 1 to the number of experts, ",
            experts, ", got ", top_k);
    require(
        !renormalize || top_k > 1, operation,
        "renormalize needs top_k above 1: a single gate would always be 1, and the router would not learn");
    require(reroute_rounds >= 0, operation, "reroute_rounds must not be negative, got ", reroute_rounds);
    require(reroute_rounds == 0 || top_k == 1, operation, "reroute_rounds needs top_k = 1, got ", top_k);
    require(filling != Filling::causal || priority == Priority::position, operation,
            "causal filling serves tokens in their order, so it cannot have priority by ", name_of(priority));
    require(is_finite(gate_scale) && gate_scale > 0, operation, "gate_scale must be above 0, got ",
            gate_scale);
    require_fraction(jitter, operation, "jitter");
    require_not_negative(balance_weight, operation, "balance_weight");
    require_not_negative(z_weight, operation, "z_weight");
  }
};

}  // namespace switchyard
