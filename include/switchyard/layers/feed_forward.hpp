// T5's dense feed-forward network: one expert that takes every row.
#pragma once

#include <algorithm>
#include <array>

#include <switchyard/core/basics/keep.hpp>
#include <switchyard/core/token_layout.hpp>
#include <switchyard/layers/expert_stream.hpp>

namespace switchyard {

template <ActivationScalar Scalar>
void feed_forward(const FeedForwardWeights& weights, Activation activation, double dropout, In<Scalar> x,
                  const TokenLayout& layout, const Mode& mode, MatrixView<Scalar> y,
                  ExpertsPass<Scalar>& pass, Context& context, Keep keep = Keep::activations) {
  require_shape(x.shape(), {layout.rows(), x.cols}, "feed_forward", "tokens");
  require_shape(y.shape(), x.shape(), "feed_forward", "an output");
  const ExpertOptions options{activation, mode.noise(dropout), x.rows};
  const RandomStream site = mode.random.at("hidden");
  const auto stream_of = [&](Index row) { return layout.stream_of(row, site); };
  if (keep == Keep::activations)
    return experts_forward({&weights, 1}, options, x, std::array{Index{0}, x.rows}, y, pass, context,
                           stream_of);
  pass.hidden.reuse_as(0, 0);  // so that a backward pass is refused
  stream_experts<Scalar>({&weights, 1}, options,
                         {.tokens = x,
                          .rows_of = [&](Index) { return Range{0, x.rows}; },
                          .token_of = [](Index row) { return row; },
                          .results_of = [&](Index /*expert*/, Range rows) { return y.slice(rows); },
                          .stream_of = stream_of},
                         context);
  kernels::sum_over_model(y, context);
}

/// Adds to `gradients` and writes `dx`. `x` is the forward pass's.
template <ActivationScalar Scalar>
void feed_forward_backward(const FeedForwardWeights& weights, const ExpertsPass<Scalar>& pass, In<Scalar> x,
                           In<Scalar> dy, FeedForwardWeights& gradients, Out<Scalar> dx, Context& context) {
  experts_backward({&weights, 1}, pass, x, std::array{Index{0}, x.rows}, dy, {&gradients, 1}, dx, context);
}

}  // namespace switchyard
