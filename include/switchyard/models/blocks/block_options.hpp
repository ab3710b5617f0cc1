// What a block is made from.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <switchyard/layers/attention/attention_weights.hpp>
#include <switchyard/layers/attention/position_bias.hpp>
#include <switchyard/layers/switch.hpp>

namespace switchyard {

enum class Side : std::uint8_t { encoder, decoder };

constexpr std::string_view name_of(Side side) { return side == Side::encoder ? "encoder" : "decoder"; }

struct BlockOptions {
  Index d_model = 0;
  Index d_ff = 0;
  Index heads = 0;
  Index d_kv = 64;                 ///< heads · d_kv need not equal d_model.
  std::optional<Index> experts{};  ///< Unset: the feed-forward sublayer is dense.
  Activation activation = Activation::relu;
  RoutingOptions routing{};
  bool router_bias = false;
  double dropout = 0;
  std::optional<double> expert_dropout{};  ///< Unset: as `dropout`.
  double norm_epsilon = 1e-6;
  PositionBuckets positions{};
  bool causal = false;           ///< A token attends only to itself and to those before it.
  bool cross_attention = false;  ///< A second attention sublayer reads an encoder's output.
  AttentionForm attention{};
  std::optional<Index> expert_d_ff{};  ///< Unset: as `d_ff`, which dense networks have.
  Index shared_d_ff = 0;               ///< This and the next are as in SwitchOptions.
  bool shared_gate = false;
  double residual_multiplier = 1;  ///< On each sublayer's output.

  /// These options for one side of an encoder-decoder.
  [[nodiscard]] BlockOptions on(Side side) const {
    BlockOptions options = *this;
    options.causal = options.cross_attention = side == Side::decoder;
    return options;
  }

  /// A causal block fills slots causally too, and so in token order, unless the caller asks for look-ahead.
  [[nodiscard]] SwitchOptions switch_options() const {
    SwitchOptions options{
        d_model,     expert_d_ff.value_or(d_ff),       experts.value_or(0), activation, routing,
        router_bias, expert_dropout.value_or(dropout), shared_d_ff,         shared_gate};
    if (causal && !routing.filling) {
      options.routing.filling = Filling::causal;
      options.routing.priority = Priority::position;
    }
    return options;
  }

  /// A bound from above, which cannot overflow.
  [[nodiscard]] double most_parameters() const {
    return as_double(d_model) *
               (8 * as_double(heads) * as_double(d_kv) +
                4 * as_double(std::max(d_ff, expert_d_ff.value_or(0))) * as_double(experts.value_or(1)) +
                3 * as_double(shared_d_ff)) +
           as_double(positions.buckets) * as_double(heads);
  }

  void validate() const {
    constexpr std::string_view operation = "block";
    require_positive(d_model, operation, "d_model");
    require_positive(d_ff, operation, "d_ff");
    require_positive(heads, operation, "heads");
    require_positive(d_kv, operation, "d_kv");
    require_fraction(dropout, operation, "dropout");
    require_above_zero(norm_epsilon, operation, "norm_epsilon");
    require_above_zero(residual_multiplier, operation, "residual_multiplier");
    require(experts || shared_d_ff == 0, operation, "a shared expert needs other experts beside it");
    positions.validate();
    attention.validate(heads, d_kv);
    if (experts) switch_options().validate();
    require_countable(most_parameters(), operation);
  }
};

}  // namespace switchyard
