// The weights of one block, and their names.
#pragma once

#include <switchyard/layers/attention/attention.hpp>
#include <switchyard/models/blocks/block_options.hpp>

namespace switchyard {

struct BlockWeights {
  Tensor position_bias{};  ///< [buckets, heads], in a stack's first block only, and not with rotary positions
  Tensor self_norm{};
  AttentionWeights self_attention{};
  Tensor cross_norm{};  ///< This and `cross_attention` only where the options ask for them.
  AttentionWeights cross_attention{};
  Tensor feed_forward_norm{};
  SwitchWeights sparse{};  ///< A block has this or `dense`.
  FeedForwardWeights dense{};

  [[nodiscard]] bool is_sparse() const { return sparse.router.weight.exists(); }

  static BlockWeights declare(const BlockOptions& options, bool is_sparse, bool is_first) {
    options.validate();
    const Tensor norm = Tensor::declared(1, options.d_model);
    const auto attention = [&](const AttentionForm& form) {
      return AttentionWeights::declare(options.d_model, options.heads, options.d_kv, form);
    };
    BlockWeights block{
        .self_norm = norm, .self_attention = attention(options.attention), .feed_forward_norm = norm};
    if (is_first && !options.attention.rotary_base)
      block.position_bias = Tensor::declared(options.positions.buckets, options.heads);
    if (options.cross_attention) {
      block.cross_norm = norm;
      block.cross_attention = attention({});
    }
    if (is_sparse) {
      block.sparse = SwitchWeights::declare(options.switch_options());
    } else {
      block.dense = FeedForwardWeights::declare(options.d_model, options.d_ff, options.activation);
    }
    return block;
  }

  /// The names are those of a Switch checkpoint. They seed new weights, so they never change.
  static void visit(auto& self, const Path& path, const auto& visitor) {
    const auto norm = [](const Path& sublayer) {
      return Parameter{sublayer.child("layer_norm.weight"), Role::norm};
    };
    const Path first = path.child("layer.0");
    AttentionWeights::visit(self.self_attention, first.child("SelfAttention"), visitor);
    visitor(Parameter{.path = first.child("SelfAttention.relative_attention_bias.weight"),
                      .role = Role::position_bias,
                      .split = Split::cols,
                      .split_unit = self.self_attention.sharing()},
            self.position_bias);
    visitor(norm(first), self.self_norm);

    const Path second = path.child("layer.1");
    AttentionWeights::visit(self.cross_attention, second.child("EncDecAttention"), visitor);
    visitor(norm(second), self.cross_norm);

    const Path last = path.child("layer.", self.cross_norm.exists() ? 2 : 1);
    SwitchWeights::visit(self.sparse, last.child("mlp"), visitor);
    FeedForwardWeights::visit(self.dense, last.child("mlp"), visitor);
    visitor(norm(last), self.feed_forward_norm);
  }
};

}  // namespace switchyard
