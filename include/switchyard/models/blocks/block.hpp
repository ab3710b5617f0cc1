// One T5 block, forward and backward. Each sublayer is x += dropout(f(norm(x))), where f is self-attention,
// then attention to the encoder's output (in a decoder), then a Switch layer or a dense network.
#pragma once

#include <switchyard/layers/attention/attention.hpp>
#include <switchyard/layers/dropout.hpp>
#include <switchyard/layers/feed_forward.hpp>
#include <switchyard/layers/norm.hpp>
#include <switchyard/layers/switch.hpp>
#include <switchyard/models/options.hpp>

namespace switchyard {

struct BlockWeights {
  Tensor position_bias{};  ///< [buckets, heads], in a stack's first block only
  Tensor self_norm{};
  AttentionWeights self_attention{};
  Tensor cross_norm{};  ///< This and `cross_attention` are in a decoder only.
  AttentionWeights cross_attention{};
  Tensor feed_forward_norm{};
  SwitchWeights sparse{};  ///< A block has this or `dense`.
  FeedForwardWeights dense{};

  [[nodiscard]] Side side() const { return cross_norm.exists() ? Side::decoder : Side::encoder; }
  [[nodiscard]] bool is_sparse() const { return sparse.router.weight.exists(); }

  static BlockWeights declare(const BlockOptions& options, Side side, bool is_sparse, bool is_first) {
    options.validate();
    const Tensor norm = Tensor::declared(1, options.d_model);
    const auto attention = AttentionWeights::declare(options.d_model, options.heads, options.d_kv);
    BlockWeights block{.self_norm = norm, .self_attention = attention, .feed_forward_norm = norm};
    if (is_first) block.position_bias = Tensor::declared(options.positions.buckets, options.heads);
    if (side == Side::decoder) {
      block.cross_norm = norm;
      block.cross_attention = attention;
    }
    if (is_sparse) {
      block.sparse = SwitchWeights::declare(options.switch_options(side));
    } else {
      block.dense = FeedForwardWeights::declare(options.d_model, options.d_ff, options.activation);
    }
    return block;
  }

  static void visit(auto& self, const Path& path, const auto& visitor) {
    const auto norm = [](const Path& sublayer) {
      return Parameter{sublayer.child("layer_norm.weight"), Role::norm};
    };
    const Path first = path.child("layer.0");
    AttentionWeights::visit(self.self_attention, first.child("SelfAttention"), visitor);
    visitor(Parameter{.path = first.child("SelfAttention.relative_attention_bias.weight"),
                      .role = Role::position_bias,
                      .split = Split::cols},
            self.position_bias);
    visitor(norm(first), self.self_norm);

    const Path second = path.child("layer.1");
    AttentionWeights::visit(self.cross_attention, second.child("EncDecAttention"), visitor);
    visitor(norm(second), self.cross_norm);

    const Path last = path.child("layer.", self.side() == Side::decoder ? 2 : 1);
    SwitchWeights::visit(self.sparse, last.child("mlp"), visitor);
    FeedForwardWeights::visit(self.dense, last.child("mlp"), visitor);
    visitor(norm(last), self.feed_forward_norm);
  }
};

/// What all blocks of a stack read, besides their tokens.
template <class Scalar>
struct BlockInputs {
  const TokenLayout* layout = nullptr;
  MatrixView<const RealOf<Scalar>> bias{};  ///< From position_bias_forward().
  MatrixView<const Scalar> memory{};        ///< The encoder's output, for a decoder.
  const TokenLayout* memory_layout = nullptr;
  /// A decoding step: the pass holds the keys of the memory and of earlier tokens, and the new ones join
  /// them.
  bool continues = false;
};

template <class Scalar>
struct BlockPass {
  struct Normed {
    NormPass<Scalar> norm;
    Matrix<Scalar> x;
  };
  Normed self_input;
  AttentionPass<Scalar> self_attention;
  Normed cross_input;
  AttentionPass<Scalar> cross_attention;
  Normed feed_forward_input;
  SwitchPass<Scalar> sparse;
  ExpertsPass<Scalar> dense;
  Mode mode;
};

namespace detail {

/// The options of each sublayer, which the forward and backward passes must agree on.
template <class Real>
struct Sublayers {
  Sublayers(const BlockWeights& weights, const BlockOptions& options, MatrixView<const Real> bias,
            const Mode& mode)
      : self{weights.self_attention.heads(), weights.side() == Side::decoder, bias, options.dropout,
             mode.at("self")},
        cross{weights.cross_attention.heads(), false, {}, options.dropout, mode.at("cross")},
        feed_forward(mode.at("feed_forward")),
        sparse(options.switch_options(weights.side())) {}

  AttendOptions<Real> self;
  AttendOptions<Real> cross;
  Mode feed_forward;
  SwitchOptions sparse;
};

}  // namespace detail

/// Updates `x` [rows, d_model] in place. Its padding rows become zero.
template <ActivationScalar Scalar>
void block_forward(const BlockWeights& weights, const BlockOptions& options,
                   const BlockInputs<Scalar>& inputs, const Mode& mode, Out<Scalar> x,
                   BlockPass<Scalar>& pass, Context& context) {
  const TokenLayout& layout = *inputs.layout;
  const detail::Sublayers<RealOf<Scalar>> sublayers(weights, options, inputs.bias, mode);
  pass.mode = mode;
  Scratch scratch = context.scratch();
  const MatrixView<Scalar> branch = scratch.matrix<Scalar>(x.rows, x.cols);
  const auto residual = [&](const Tensor& norm, auto& normed, const Mode& site, const auto& sublayer) {
    norm_forward(norm, options.norm_epsilon, x, layout, normed.x.reuse_as(x.rows, x.cols), normed.norm,
                 context);
    sublayer(normed.x.view());
    dropout(options.dropout, branch, layout, site.at("branch"), x, context, kernels::Write::add);
  };

  residual(weights.self_norm, pass.self_input, sublayers.self.mode, [&](In<Scalar> normed) {
    const auto remember = inputs.continues ? append_keys<Scalar> : project_keys<Scalar>;
    remember(weights.self_attention, normed, layout, pass.self_attention.seen, context);
    attention_forward(weights.self_attention, sublayers.self, normed, layout, branch, pass.self_attention,
                      context);
  });
  if (weights.side() == Side::decoder) {
    if (!inputs.continues) {
      require(inputs.memory_layout != nullptr, "block", "a decoder block needs the encoder's output");
      project_keys(weights.cross_attention, inputs.memory, *inputs.memory_layout, pass.cross_attention.seen,
                   context);
    }
    residual(weights.cross_norm, pass.cross_input, sublayers.cross.mode, [&](In<Scalar> normed) {
      attention_forward(weights.cross_attention, sublayers.cross, normed, layout, branch,
                        pass.cross_attention, context);
    });
  }
  residual(weights.feed_forward_norm, pass.feed_forward_input, sublayers.feed_forward,
           [&](In<Scalar> normed) {
             if (weights.is_sparse()) {
               switch_forward(weights.sparse, sublayers.sparse, normed, layout, sublayers.feed_forward,
                              branch, pass.sparse, context);
             } else {
               feed_forward(weights.dense, options.activation, options.dropout, normed, layout,
                            sublayers.feed_forward, branch, pass.dense, context);
             }
           });
}

/// Turns `d` from dy into dx, in place. Adds to `gradients`, `d_bias` and, in a decoder, `d_memory`.
/// `loss_weight` scales the router's losses.
template <ActivationScalar Scalar>
void block_backward(const BlockWeights& weights, const BlockOptions& options,
                    const BlockInputs<Scalar>& inputs, const BlockPass<Scalar>& pass, Out<Scalar> d,
                    BlockWeights& gradients, Out<RealOf<Scalar>> d_bias, Out<Scalar> d_memory,
                    Context& context, double loss_weight = 1) {
  const TokenLayout& layout = *inputs.layout;
  const detail::Sublayers<RealOf<Scalar>> sublayers(weights, options, inputs.bias, pass.mode);
  Scratch scratch = context.scratch();
  const MatrixView<Scalar> d_branch = scratch.matrix<Scalar>(d.rows, d.cols);
  const MatrixView<Scalar> d_normed = scratch.matrix<Scalar>(d.rows, d.cols);
  const auto residual = [&](const Tensor& norm, const auto& normed, const Mode& site, Tensor& d_norm,
                            const auto& sublayer) {
    dropout(options.dropout, d, layout, site.at("branch"), d_branch, context);
    sublayer(normed.x.view());
    norm_backward(norm, normed.norm, layout, d_normed, d_norm, d, context, kernels::Write::add);
  };

  residual(weights.feed_forward_norm, pass.feed_forward_input, sublayers.feed_forward,
           gradients.feed_forward_norm, [&](In<Scalar> normed) {
             if (weights.is_sparse()) {
               switch_backward(weights.sparse, sublayers.sparse, pass.sparse, d_branch, gradients.sparse,
                               d_normed, context, loss_weight);
             } else {
               feed_forward_backward(weights.dense, pass.dense, normed, d_branch, gradients.dense, d_normed,
                                     context);
             }
           });
  if (weights.side() == Side::decoder) {
    residual(weights.cross_norm, pass.cross_input, sublayers.cross.mode, gradients.cross_norm,
             [&](In<Scalar> normed) {
               attention_backward(weights.cross_attention, sublayers.cross, pass.cross_attention, normed,
                                  inputs.memory, layout, d_branch, gradients.cross_attention, d_normed,
                                  d_memory, {}, context);
             });
  }
  residual(
      weights.self_norm, pass.self_input, sublayers.self.mode, gradients.self_norm, [&](In<Scalar> normed) {
        attention_backward(weights.self_attention, sublayers.self, pass.self_attention, normed, normed,
                           layout, d_branch, gradients.self_attention, d_normed, d_normed, d_bias, context);
      });
}

}  // namespace switchyard
