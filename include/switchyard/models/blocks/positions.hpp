// What the blocks of a stack know of their tokens' positions: T5's biases, or rotary turns.
#pragma once

#include <switchyard/layers/attention/key_value_cache.hpp>
#include <switchyard/layers/attention/rotary.hpp>
#include <switchyard/models/blocks/block_options.hpp>

namespace switchyard {

/// One of the two is empty.
template <class Real>
struct Positions {
  Matrix<Real> bias;   ///< From position_bias_forward().
  Matrix<Real> turns;  ///< From rotary_turns().
};

/// `table` has the biases, if there are any. A cache must have been extended by the tokens already.
template <ActivationScalar Scalar>
void positions_forward(const Tensor& table, const BlockOptions& options, const TokenLayout& layout,
                       const KeyValueCache* cache, Positions<RealOf<Scalar>>& positions, Context& context) {
  if (options.attention.rotary_base) {
    const auto earlier = [&](Index s) {
      return cache != nullptr ? cache->length(s) - layout.rows_of(s).size() : 0;
    };
    positions.bias.reuse_as(0, 0);
    return rotary_turns(*options.attention.rotary_base, options.d_kv, layout, earlier, positions.turns,
                        context);
  }
  positions.turns.reuse_as(0, 0);
  // The weights stand still while a text is generated, so its biases change only when the cache grows.
  if (cache != nullptr && positions.bias.cols() >= 2 * cache->room() - 1) return;
  position_bias_forward(table, options.positions, options.causal,
                        cache != nullptr ? cache->room() : layout.longest(), positions.bias);
}

/// Adds to the table's gradient, if there is a table.
template <class Real>
void positions_backward(const BlockOptions& options, In<Real> d_bias, Tensor& gradient) {
  if (!options.attention.rotary_base)
    position_bias_backward<Real>(options.positions, options.causal, d_bias, gradient);
}

}  // namespace switchyard
