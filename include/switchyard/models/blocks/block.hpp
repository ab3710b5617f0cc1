// One block, forward and backward. Each sublayer is x += m · dropout(f(norm(x))), where f is self-attention,
// then attention to an encoder's output if the options ask for it, then a Switch layer or a dense network.
#pragma once

#include <switchyard/layers/attention/attention.hpp>
#include <switchyard/layers/attention/key_value_cache.hpp>
#include <switchyard/layers/dropout.hpp>
#include <switchyard/layers/feed_forward.hpp>
#include <switchyard/layers/norm.hpp>
#include <switchyard/layers/switch.hpp>
#include <switchyard/models/blocks/block_weights.hpp>
#include <switchyard/models/blocks/positions.hpp>

namespace switchyard {

/// What all blocks of a stack read, besides their tokens.
template <class Scalar>
struct BlockInputs {
  const TokenLayout* layout = nullptr;
  const Positions<RealOf<Scalar>>* positions = nullptr;
  MatrixView<const Scalar> memory{};  ///< The encoder's output, for cross-attention.
  const TokenLayout* memory_layout = nullptr;
  WantedRows wanted = WantedRows::all;
};

/// A sublayer's input, behind its norm.
template <class Scalar>
struct Normed {
  NormPass<Scalar> norm;
  Matrix<Scalar> x;
};

template <class Scalar>
struct BlockPass {
  Normed<Scalar> self_input;
  AttentionPass<Scalar> self_attention;
  Normed<Scalar> cross_input;
  AttentionPass<Scalar> cross_attention;
  Normed<Scalar> feed_forward_input;
  SwitchPass<Scalar> sparse;
  ExpertsPass<Scalar> dense;
  Mode mode;
};

namespace detail {

/// The options of each sublayer, which the forward and backward passes must agree on.
template <class Real>
struct Sublayers {
  Sublayers(const BlockWeights& weights, const BlockOptions& options, const Positions<Real>& positions,
            const Mode& mode)
      : self{{weights.self_attention.heads(), options.causal, positions.bias,
              options.attention.dropout.value_or(options.dropout), mode.at("self"),
              options.attention.window.value_or(0)},
             positions.turns,
             options.attention.score_scale(options.d_kv),
             options.attention.norm,
             options.norm_epsilon},
        cross{{weights.cross_attention.heads(), false, {}, options.dropout, mode.at("cross")}},
        feed_forward(mode.at("feed_forward")),
        sparse(options.switch_options()) {}

  AttentionOptions<Real> self;
  AttentionOptions<Real> cross;
  Mode feed_forward;
  SwitchOptions sparse;
};

/// The matrix that a block's sublayers read from and add to: x in the forward pass, and its gradient in the
/// backward.
template <class Scalar>
struct Residual {
  MatrixView<Scalar> values;
  const BlockOptions& options;
  const TokenLayout& layout;
  Context& context;
  Keep keep = Keep::activations;

  /// saved.x = norm(x)
  void normalize(const Tensor& weight, Normed<Scalar>& saved) const {
    norm_forward(weight, options.norm_epsilon, values, layout, saved.x.reuse_as(values.rows, values.cols),
                 saved.norm, context, keep);
  }
  /// dx += norm′(d_normed)
  void normalize_backward(const Tensor& weight, const Normed<Scalar>& saved, In<Scalar> d_normed,
                          Tensor& gradient) const {
    norm_backward(weight, saved.norm, layout, d_normed, gradient, values, context, kernels::Write::add);
  }

  /// x += m · dropout(branch)
  void add(In<Scalar> branch, const Mode& sublayer) const {
    dropout(options.dropout, branch, layout, sublayer.at("branch"), values, context, kernels::Write::add,
            options.residual_multiplier);
  }
  /// d_branch = m · dropout(dx)
  void add_backward(MatrixView<Scalar> d_branch, const Mode& sublayer) const {
    dropout(options.dropout, values, layout, sublayer.at("branch"), d_branch, context,
            kernels::Write::replace, options.residual_multiplier);
  }
};

}  // namespace detail

/// Updates `x` [rows, d_model] in place. Its padding rows become zero. With a cache, the tokens continue the
/// cache's texts, and there is no backward pass.
template <ActivationScalar Scalar>
void block_forward(const BlockWeights& weights, const BlockOptions& options,
                   const BlockInputs<Scalar>& inputs, const Mode& mode, Out<Scalar> x,
                   BlockPass<Scalar>& pass, Context& context, Keep keep = Keep::activations,
                   BlockCache* cache = nullptr) {
  const TokenLayout& layout = *inputs.layout;
  const detail::Sublayers<RealOf<Scalar>> sublayers(weights, options, *inputs.positions, mode);
  const detail::Residual<Scalar> residual{x, options, layout, context, keep};
  Scratch scratch = context.scratch();
  const MatrixView<Scalar> branch = scratch.matrix<Scalar>(x.rows, x.cols);
  pass.mode = mode;

  // x += attention(norm(x), norm(x))
  residual.normalize(weights.self_norm, pass.self_input);
  project(Projected::all, weights.self_attention, sublayers.self, pass.self_input.x, layout,
          pass.self_attention, context);
  const KeyValues<Scalar>& own = pass.self_attention.seen;
  attention_forward(weights.self_attention, sublayers.self, layout,
                    cache != nullptr ? cache->own.append(own, context) : own.view(), branch,
                    pass.self_attention, context);
  residual.add(branch, sublayers.self.mode);

  // x += attention(norm(x), memory)
  if (options.cross_attention) {
    require(cache != nullptr || inputs.memory_layout != nullptr, "block", "it needs the encoder's output");
    residual.normalize(weights.cross_norm, pass.cross_input);
    project(Projected::queries, weights.cross_attention, sublayers.cross, pass.cross_input.x, layout,
            pass.cross_attention, context);
    if (cache == nullptr)
      project(Projected::keys_and_values, weights.cross_attention, sublayers.cross, inputs.memory,
              *inputs.memory_layout, pass.cross_attention, context);
    attention_forward(weights.cross_attention, sublayers.cross, layout,
                      cache != nullptr ? cache->memory.view() : pass.cross_attention.seen.view(), branch,
                      pass.cross_attention, context);
    residual.add(branch, sublayers.cross.mode);
  }

  // x += feed_forward(norm(x))
  residual.normalize(weights.feed_forward_norm, pass.feed_forward_input);
  if (weights.is_sparse()) {
    switch_forward(weights.sparse, sublayers.sparse, pass.feed_forward_input.x, layout,
                   sublayers.feed_forward, branch, pass.sparse, context, keep, inputs.wanted);
  } else {
    feed_forward(weights.dense, options.activation, options.dropout, pass.feed_forward_input.x, layout,
                 sublayers.feed_forward, branch, pass.dense, context, keep);
  }
  residual.add(branch, sublayers.feed_forward);
}

/// Turns `d` from dy into dx, in place: the calls of block_forward() from last to first. Adds to `gradients`,
/// `d_bias` and, with cross-attention, `d_memory`. `loss_weight` scales the router's losses.
template <ActivationScalar Scalar>
void block_backward(const BlockWeights& weights, const BlockOptions& options,
                    const BlockInputs<Scalar>& inputs, const BlockPass<Scalar>& pass, Out<Scalar> d,
                    BlockWeights& gradients, Out<RealOf<Scalar>> d_bias, Out<Scalar> d_memory,
                    Context& context, double loss_weight = 1) {
  const TokenLayout& layout = *inputs.layout;
  const detail::Sublayers<RealOf<Scalar>> sublayers(weights, options, *inputs.positions, pass.mode);
  const detail::Residual<Scalar> residual{d, options, layout, context};
  Scratch scratch = context.scratch();
  const MatrixView<Scalar> d_branch = scratch.matrix<Scalar>(d.rows, d.cols);
  const MatrixView<Scalar> d_normed = scratch.matrix<Scalar>(d.rows, d.cols);

  residual.add_backward(d_branch, sublayers.feed_forward);
  if (weights.is_sparse()) {
    switch_backward(weights.sparse, sublayers.sparse, pass.sparse, d_branch, gradients.sparse, d_normed,
                    context, loss_weight);
  } else {
    feed_forward_backward(weights.dense, pass.dense, pass.feed_forward_input.x, d_branch, gradients.dense,
                          d_normed, context);
  }
  residual.normalize_backward(weights.feed_forward_norm, pass.feed_forward_input, d_normed,
                              gradients.feed_forward_norm);

  if (options.cross_attention) {
    residual.add_backward(d_branch, sublayers.cross.mode);
    attention_backward(weights.cross_attention, sublayers.cross, pass.cross_attention, pass.cross_input.x,
                       inputs.memory, layout, d_branch, gradients.cross_attention, d_normed, d_memory, {},
                       context);
    residual.normalize_backward(weights.cross_norm, pass.cross_input, d_normed, gradients.cross_norm);
  }

  residual.add_backward(d_branch, sublayers.self.mode);
  attention_backward(weights.self_attention, sublayers.self, pass.self_attention, pass.self_input.x,
                     pass.self_input.x, layout, d_branch, gradients.self_attention, d_normed, d_normed,
                     d_bias, context);
  residual.normalize_backward(weights.self_norm, pass.self_input, d_normed, gradients.self_norm);
}

SWITCHYARD_COMPILED_FOR_TOKENS(block_forward);
SWITCHYARD_COMPILED_FOR_TOKENS(block_backward);

}  // namespace switchyard
