// Multi-head attention: the four projections around attend().
#pragma once

#include <cmath>

#include <switchyard/core/parameters.hpp>
#include <switchyard/kernels/grouped_products.hpp>
#include <switchyard/kernels/rows/partial_sums.hpp>
#include <switchyard/layers/attention/attend.hpp>

namespace switchyard {

struct AttentionWeights {
  Tensor q{};  ///< [heads · d_kv, d_model], as are k and v
  Tensor k{};
  Tensor v{};
  Tensor o{};  ///< [d_model, heads · d_kv]
  Index d_kv = 1;

  [[nodiscard]] Index heads() const { return q.rows() / d_kv; }

  static AttentionWeights declare(Index d_model, Index heads, Index d_kv) {
    const Tensor in = Tensor::declared(checked_product(heads, d_kv), d_model);
    return {in, in, in, Tensor::declared(d_model, in.rows()), d_kv};
  }

  static void visit(auto& self, const Path& path, const auto& visitor) {
    const auto named = [&](std::string_view name, Split split, double gain = 1) {
      return Parameter{
          .path = path.child(name), .split = split, .split_unit = self.d_kv, .initial_gain = gain};
    };
    // T5 folds the scores' 1 / sqrt(d_kv) into the queries' initial values.
    visitor(named("q.weight", Split::rows, 1 / std::sqrt(self.d_kv)), self.q);
    visitor(named("k.weight", Split::rows), self.k);
    visitor(named("v.weight", Split::rows), self.v);
    visitor(named("o.weight", Split::cols), self.o);
  }
};

template <class Scalar>
struct AttentionPass {
  KeyValues<Scalar> seen;  ///< Unless they are in a cache.
  Matrix<Scalar> queries;  ///< [rows, heads · d_kv]
  Matrix<Scalar> mixed;    ///< [rows, heads · d_kv], what `o` reads
};

/// The keys and values of `source`: the tokens themselves in self-attention, else the encoder's output.
/// Its padding rows must be finite, as they are behind a norm.
template <ActivationScalar Scalar>
const KeyValues<Scalar>& project_keys(const AttentionWeights& weights, In<Scalar> source,
                                      const TokenLayout& layout, KeyValues<Scalar>& seen, Context& context) {
  require_shape(source.shape(), {layout.rows(), weights.k.cols()}, "attention", "a source");
  kernels::linear_forward(weights.k, source, seen.keys.reuse_as(source.rows, weights.k.rows()), context);
  kernels::linear_forward(weights.v, source, seen.values.reuse_as(source.rows, weights.k.rows()), context);
  seen.rows_of.resize(layout.sequences());
  for (Index s = 0; s < layout.sequences(); ++s) seen.rows_of[s] = layout.rows_of(s);
  seen.is_real.resize(layout.tokens() < layout.rows() ? layout.rows() : 0);
  for (Index row = 0; row < seen.is_real.size(); ++row) seen.is_real[row] = layout.is_real(row) ? 1 : 0;
  return seen;
}

/// The same for tokens that continue their sequences. They get the last rows of each sequence in `seen`,
/// which a KeyValueCache has made ready.
template <ActivationScalar Scalar>
const KeyValues<Scalar>& append_keys(const AttentionWeights& weights, In<Scalar> source,
                                     const TokenLayout& layout, KeyValues<Scalar>& seen, Context& context) {
  Scratch scratch = context.scratch();
  const auto keys = scratch.matrix<Scalar>(source.rows, seen.keys.cols());
  const auto values = scratch.matrix<Scalar>(source.rows, seen.keys.cols());
  kernels::linear_forward(weights.k, source, keys, context);
  kernels::linear_forward(weights.v, source, values, context);
  for (Index s = 0; s < layout.sequences(); ++s) {
    const Range last{seen.rows_of[s].end - layout.rows_of(s).size(), seen.rows_of[s].end};
    copy<Scalar>(keys.slice(layout.rows_of(s)), seen.keys.view().slice(last));
    copy<Scalar>(values.slice(layout.rows_of(s)), seen.values.view().slice(last));
  }
  return seen;
}

/// Lets `x` attend to `seen`. For a backward pass, that must be `pass.seen`.
template <ActivationScalar Scalar>
void attention_forward(const AttentionWeights& weights, const AttendOptions<RealOf<Scalar>>& options,
                       In<Scalar> x, const TokenLayout& layout, const KeyValues<Scalar>& seen, Out<Scalar> y,
                       AttentionPass<Scalar>& pass, Context& context) {
  kernels::linear_forward(weights.q, x, pass.queries.reuse_as(x.rows, weights.q.rows()), context);
  attend_forward(pass.queries, layout, seen, options, pass.mixed.reuse_as(x.rows, weights.q.rows()), context);
  kernels::linear_forward(weights.o, pass.mixed.view(), y, context);
  kernels::sum_over_model(y, context);
}

/// The backward pass of project_keys() and attention_forward() together. It writes `dx`, and then adds to
/// `d_source`: in self-attention those are one matrix. It also adds to `gradients` and `d_bias`.
/// Where processes share the heads, a separate `d_source` is left for the caller to sum.
template <ActivationScalar Scalar, class Real = RealOf<Scalar>>
void attention_backward(const AttentionWeights& weights, const AttendOptions<RealOf<Scalar>>& options,
                        const AttentionPass<Scalar>& pass, In<Scalar> x, In<Scalar> source,
                        const TokenLayout& layout, In<Scalar> dy, AttentionWeights& gradients, Out<Scalar> dx,
                        Out<Scalar> d_source, Out<Real> d_bias, Context& context) {
  const Index inner = weights.q.rows();
  Scratch scratch = context.scratch();
  const auto d_mixed = scratch.matrix<Scalar>(x.rows, inner);
  const auto d_queries = scratch.matrix<Real>(x.rows, inner);
  const auto d_keys = scratch.matrix<Real>(source.rows, inner);
  const auto d_values = scratch.matrix<Real>(source.rows, inner);
  kernels::linear_backward(weights.o, pass.mixed.view(), dy, gradients.o, d_mixed, context);
  attend_backward(pass.queries, layout, pass.seen, options, d_mixed, d_queries, d_keys, d_values, d_bias,
                  context);
  kernels::linear_backward(weights.q, x, d_queries, gradients.q, dx, context);
  kernels::linear_backward(weights.k, source, d_keys, gradients.k, d_source, context, kernels::Write::add);
  kernels::linear_backward(weights.v, source, d_values, gradients.v, d_source, context, kernels::Write::add);
  kernels::sum_over_model(dx, context);
}

}  // namespace switchyard
