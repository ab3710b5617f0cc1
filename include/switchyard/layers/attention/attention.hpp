// Multi-head attention: the four projections around attend().
#pragma once

#include <switchyard/kernels/grouped_products.hpp>
#include <switchyard/layers/attention/attend.hpp>
#include <switchyard/layers/attention/attention_weights.hpp>
#include <switchyard/layers/attention/rotary.hpp>

namespace switchyard {

template <class Real>
struct AttentionOptions : AttendOptions<Real> {
  MatrixView<const Real> turns{};  ///< From rotary_turns(), or empty.
  double score_scale = 1;
  QueryKeyNorm norm = QueryKeyNorm::none;
  double norm_epsilon = 1e-6;
};

template <class Scalar>
struct AttentionPass {
  KeyValues<Scalar> seen;  ///< Unless they are in a cache.
  Matrix<Scalar> queries;  ///< [rows, heads · d_kv]
  Matrix<Scalar> mixed;    ///< [rows, heads · d_kv], what `o` reads
  HeadNormPass<RealOf<Scalar>> query_norm;
  HeadNormPass<RealOf<Scalar>> key_norm;
};

/// What project() makes. Self-attention takes all from its tokens, and cross-attention takes the keys and
/// values from the encoder's output.
enum class Projected : std::uint8_t { all, queries, keys_and_values };

/// Fills `pass.queries`, `pass.seen` or both. The padding rows of `x` must be finite, as they are behind a
/// norm.
template <ActivationScalar Scalar>
void project(Projected which, const AttentionWeights& weights,
             const AttentionOptions<RealOf<Scalar>>& options, In<Scalar> x, const TokenLayout& layout,
             AttentionPass<Scalar>& pass, Context& context) {
  require_shape(x.shape(), {layout.rows(), weights.k.cols()}, "attention", "tokens");
  const bool has_queries = which != Projected::keys_and_values;
  const bool has_keys = which != Projected::queries;
  const auto queries = has_queries ? pass.queries.reuse_as(x.rows, weights.q.rows()) : MatrixView<Scalar>{};
  const auto keys = has_keys ? pass.seen.keys.reuse_as(x.rows, weights.k.rows()) : MatrixView<Scalar>{};
  const auto values = has_keys ? pass.seen.values.reuse_as(x.rows, weights.k.rows()) : MatrixView<Scalar>{};
  const kernels::Projection<Scalar> all[] = {{weights.q, queries}, {weights.k, keys}, {weights.v, values}};
  kernels::linear_forward<Scalar>(x, {all + (has_queries ? 0 : 1), all + (has_keys ? 3 : 1)}, context);

  if (has_queries) {
    kernels::bias_forward(weights.q_bias, queries, context);
    head_norm_forward(weights.q_norm, options.norm, options.norm_epsilon, queries, pass.query_norm, context);
    rotate_heads(options.turns, 1, queries, context);
    kernels::scale_rows(options.score_scale, queries, context);
  }
  if (has_keys) {
    kernels::bias_forward(weights.k_bias, keys, context);
    head_norm_forward(weights.k_norm, options.norm, options.norm_epsilon, keys, pass.key_norm, context);
    rotate_heads(options.turns, 1, keys, context);
    kernels::bias_forward(weights.v_bias, values, context);
    pass.seen.d_kv = weights.d_kv;
    pass.seen.rows.set(layout);
  }
}

/// Lets `pass.queries` attend to `seen`. For a backward pass, that must be `pass.seen`.
template <ActivationScalar Scalar>
void attention_forward(const AttentionWeights& weights, const AttentionOptions<RealOf<Scalar>>& options,
                       const TokenLayout& layout, const SeenKeys& seen, Out<Scalar> y,
                       AttentionPass<Scalar>& pass, Context& context) {
  const auto mixed = pass.mixed.reuse_as(y.rows, weights.q.rows());
  AttendOptions<RealOf<Scalar>> how = options;
  how.in_bfloat16 |= weights.is_packed_narrow();
  attend_forward<Scalar>(pass.queries, layout, seen, how, mixed, context);
  kernels::linear_forward(weights.o, mixed, y, context);
  kernels::sum_over_model(y, context);
  kernels::bias_forward(weights.o_bias, y, context);
}

/// The backward pass of project() and attention_forward() together. It writes `dx`, and then adds to
/// `d_source`: in self-attention those are one matrix. It also adds to `gradients` and `d_bias`.
/// Where processes share the heads, a separate `d_source` is left for the caller to sum.
template <ActivationScalar Scalar, class Real = RealOf<Scalar>>
void attention_backward(const AttentionWeights& weights, const AttentionOptions<RealOf<Scalar>>& options,
                        const AttentionPass<Scalar>& pass, In<Scalar> x, In<Scalar> source,
                        const TokenLayout& layout, In<Scalar> dy, AttentionWeights& gradients, Out<Scalar> dx,
                        Out<Scalar> d_source, Out<Real> d_bias, Context& context) {
  Scratch scratch = context.scratch();
  const auto d_mixed = scratch.matrix<Scalar>(x.rows, weights.q.rows());
  const auto d_queries = scratch.matrix<Real>(x.rows, weights.q.rows());
  const auto d_keys = scratch.matrix<Real>(source.rows, weights.k.rows());
  const auto d_values = scratch.matrix<Real>(source.rows, weights.k.rows());
  kernels::bias_backward(dy, gradients.o_bias, context);
  kernels::linear_backward(weights.o, pass.mixed.view(), dy, gradients.o, d_mixed, context);
  attend_backward<Scalar>(pass.queries, layout, pass.seen.view(), options, d_mixed, d_queries, d_keys,
                          d_values, d_bias, context);

  kernels::scale_rows(options.score_scale, d_queries, context);
  rotate_heads(options.turns, -1, d_queries, context);
  head_norm_backward(weights.q_norm, options.norm, pass.query_norm, d_queries, gradients.q_norm, context);
  kernels::bias_backward(d_queries, gradients.q_bias, context);
  kernels::linear_backward(weights.q, x, d_queries, gradients.q, dx, context);

  rotate_heads(options.turns, -1, d_keys, context);
  head_norm_backward(weights.k_norm, options.norm, pass.key_norm, d_keys, gradients.k_norm, context);
  kernels::bias_backward(d_keys, gradients.k_bias, context);
  kernels::linear_backward(weights.k, source, d_keys, gradients.k, d_source, context, kernels::Write::add);

  kernels::bias_backward(d_values, gradients.v_bias, context);
  kernels::linear_backward(weights.v, source, d_values, gradients.v, d_source, context, kernels::Write::add);
  kernels::sum_over_model(dx, context);
}

SWITCHYARD_COMPILED_FOR_TOKENS(project);

}  // namespace switchyard
