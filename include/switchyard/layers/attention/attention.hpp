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

/// Fills `pass.seen` with the keys and values of `source`: the tokens themselves in self-attention, else the
/// encoder's output. Its padding rows must be finite, as they are behind a norm.
template <ActivationScalar Scalar>
const KeyValues<Scalar>& project_keys(const AttentionWeights& weights,
                                      const AttentionOptions<RealOf<Scalar>>& options, In<Scalar> source,
                                      const TokenLayout& layout, AttentionPass<Scalar>& pass,
                                      Context& context) {
  require_shape(source.shape(), {layout.rows(), weights.k.cols()}, "attention", "a source");
  KeyValues<Scalar>& seen = pass.seen;
  const auto keys = seen.keys.reuse_as(source.rows, weights.k.rows());
  const auto values = seen.values.reuse_as(source.rows, weights.k.rows());
  kernels::linear_forward(weights.k, source, keys, context);
  kernels::bias_forward(weights.k_bias, keys, context);
  head_norm_forward(weights.k_norm, options.norm, options.norm_epsilon, keys, pass.key_norm, context);
  rotate_heads(options.turns, 1, keys, context);
  kernels::linear_forward(weights.v, source, values, context);
  kernels::bias_forward(weights.v_bias, values, context);

  seen.rows_of.resize(layout.sequences());
  for (Index s = 0; s < layout.sequences(); ++s) seen.rows_of[s] = layout.rows_of(s);
  seen.is_real.resize(layout.tokens() < layout.rows() ? layout.rows() : 0);
  for (Index row = 0; row < seen.is_real.size(); ++row) seen.is_real[row] = layout.is_real(row) ? 1 : 0;
  return seen;
}

/// Lets `x` attend to `seen`. For a backward pass, that must be `pass.seen`.
template <ActivationScalar Scalar>
void attention_forward(const AttentionWeights& weights, const AttentionOptions<RealOf<Scalar>>& options,
                       In<Scalar> x, const TokenLayout& layout, const KeyValues<Scalar>& seen, Out<Scalar> y,
                       AttentionPass<Scalar>& pass, Context& context) {
  const auto queries = pass.queries.reuse_as(x.rows, weights.q.rows());
  kernels::linear_forward(weights.q, x, queries, context);
  kernels::bias_forward(weights.q_bias, queries, context);
  head_norm_forward(weights.q_norm, options.norm, options.norm_epsilon, queries, pass.query_norm, context);
  rotate_heads(options.turns, 1, queries, context);
  kernels::scale_rows(options.score_scale, queries, context);
  attend_forward(queries, layout, seen, options, pass.mixed.reuse_as(x.rows, weights.q.rows()), context);
  kernels::linear_forward(weights.o, pass.mixed.view(), y, context);
  kernels::sum_over_model(y, context);
  kernels::bias_forward(weights.o_bias, y, context);
}

/// The backward pass of project_keys() and attention_forward() together. It writes `dx`, and then adds to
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
  attend_backward(pass.queries, layout, pass.seen, options, d_mixed, d_queries, d_keys, d_values, d_bias,
                  context);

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

}  // namespace switchyard
