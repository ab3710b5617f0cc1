// The router: p = softmax(W x + b), in float32 even when the tokens are bfloat16.
#pragma once

#include <algorithm>

#include <switchyard/core/basics/keep.hpp>
#include <switchyard/core/context.hpp>
#include <switchyard/core/parameters.hpp>
#include <switchyard/core/token_layout.hpp>
#include <switchyard/kernels/grouped_products.hpp>
#include <switchyard/kernels/rows/noise.hpp>
#include <switchyard/routing/score.hpp>

namespace switchyard {

struct RouterWeights {
  Tensor weight{};  ///< [experts, d_model]
  Tensor bias{};    ///< [1, experts], or none

  static RouterWeights declare(Index d_model, Index experts, bool with_bias = false) {
    return {Tensor::declared(experts, d_model), with_bias ? Tensor::declared(1, experts) : Tensor()};
  }

  static void visit(auto& self, const Path& path, const auto& visitor) {
    visitor(Parameter{path.child("classifier.weight"), Role::router}, self.weight);
    visitor(Parameter{path.child("classifier.bias"), Role::router_bias}, self.bias);
  }
};

namespace detail {

/// The weight that the router multiplies by. A rounded copy lasts as long as `scratch`.
template <class Real>
Tensor router_weight(const Tensor& stored, const RouterPass<Real>& pass, Scratch& scratch,
                     InstructionSet isa) {
  if (!pass.in_bfloat16) return Tensor::shared(stored.view(), nullptr);
  const MatrixView<Real> rounded = scratch.matrix<Real>(stored.rows(), stored.cols());
  for (Index e = 0; e < rounded.rows; ++e) kernels::read_row(isa, stored, e, rounded.row(e));
  round_to_bfloat16(rounded.data, stored.size());
  return Tensor::borrow(rounded);
}

/// Fills `pass.input`.
template <class Scalar, class Real>
MatrixView<const Real> router_input(In<Scalar> x, const TokenLayout& layout, RouterPass<Real>& pass,
                                    Context& context) {
  const MatrixView<Real> input = pass.input.reuse_as(x.rows, x.cols);
  context.for_each_row(x.rows, x.cols, [&](Index row) {
    if (!layout.is_real(row)) return fill(input.slice({row, row + 1}), 0);
    const auto noise = kernels::jitter(pass.jitter, layout.stream_of(row, pass.random));
    kernels::noisy_row(context.isa(), x.row(row), noise, input.row(row), x.cols);
    if (pass.in_bfloat16) round_to_bfloat16(input.row(row), x.cols);
  });
  return input;
}

}  // namespace detail

/// `in_bfloat16` rounds the input, the weight, the logits, the probabilities and the logits' gradient.
template <ActivationScalar Scalar>
void router_forward(const RouterWeights& weights, In<Scalar> x, const TokenLayout& layout, double jitter,
                    const Mode& mode, RouterPass<RealOf<Scalar>>& pass, Context& context,
                    bool in_bfloat16 = false, Keep keep = Keep::activations) {
  using Real = RealOf<Scalar>;
  const Index experts = weights.weight.rows();
  require_shape(x.shape(), {layout.rows(), weights.weight.cols()}, "router", "tokens");
  pass.jitter = mode.noise(jitter);
  pass.random = mode.random.at("jitter");
  pass.in_bfloat16 = in_bfloat16;

  Scratch scratch = context.scratch();
  const Tensor weight = detail::router_weight(weights.weight, pass, scratch, context.isa());
  const MatrixView<Real> logits = pass.logits.reuse_as(x.rows, experts);
  if (keep == Keep::results && pass.jitter == 0 && !in_bfloat16) {
    pass.input.reuse_as(0, 0);  // so that a backward pass is refused
    kernels::linear_forward(weight, x, logits, context);
  } else {
    kernels::linear_forward(weight, detail::router_input<Scalar>(x, layout, pass, context), logits, context);
  }
  auto* bias = scratch.array<Real>(experts);
  if (weights.bias.exists()) {
    require_shape(weights.bias.shape(), {1, experts}, "router", "a bias");
    kernels::read_row(context.isa(), weights.bias, 0, bias);
  }
  score_experts(pass, layout, context, weights.bias.exists() ? bias : nullptr);
}

/// What the gates and the losses add their gradients to, on the way back to the router.
template <class Real>
struct RouterGradient {
  MatrixView<Real> d_probabilities;  ///< [rows, experts]
  Real* d_logsumexp;                 ///< [rows]

  static RouterGradient zeros(const RouterPass<Real>& pass, Scratch& scratch) {
    const RouterGradient d{scratch.matrix<Real>(pass.logits.rows(), pass.logits.cols()),
                           scratch.array<Real>(pass.logits.rows())};
    fill(d.d_probabilities, 0);
    std::fill_n(d.d_logsumexp, pass.logits.rows(), Real{0});
    return d;
  }
};

/// Adds to `gradients` and to `dx`. It leaves the logits' gradient in `d.d_probabilities`.
template <ActivationScalar Scalar>
void router_backward(const RouterWeights& weights, const RouterPass<RealOf<Scalar>>& pass,
                     const TokenLayout& layout, const RouterGradient<RealOf<Scalar>>& d,
                     RouterWeights& gradients, MatrixView<Scalar> dx, Context& context) {
  using Real = RealOf<Scalar>;
  require_shape(dx.shape(), pass.input.shape(), "router", "dx");
  require_shape(d.d_probabilities.shape(), pass.logits.shape(), "router", "d_probabilities");
  const MatrixView<Real> d_logits = d.d_probabilities;
  context.for_each_row(dx.rows, 4 * d_logits.cols, [&](Index row) {
    kernels::softmax_backward_row(context.isa(), pass.probabilities.row(row), d_logits.row(row),
                                  d_logits.cols, d.d_logsumexp[row]);
    if (pass.in_bfloat16) detail::round_to_bfloat16(d_logits.row(row), d_logits.cols);
  });
  if (gradients.bias.has_values()) {
    require_shape(gradients.bias.shape(), {1, d_logits.cols}, "router", "a bias gradient");
    Real* d_bias = Gradient(gradients.bias).to_add_to<Real>().data;
    for (Index row = 0; row < dx.rows; ++row)
      kernels::add_row(context.isa(), d_logits.row(row), d_bias, d_logits.cols);
  }

  Scratch scratch = context.scratch();
  const MatrixView<Real> d_input = scratch.matrix<Real>(dx.rows, dx.cols);
  kernels::linear_backward(detail::router_weight(weights.weight, pass, scratch, context.isa()),
                           pass.input.view(), d_logits, gradients.weight, d_input, context);
  context.for_each_row(dx.rows, dx.cols, [&](Index row) {
    if (!layout.is_real(row)) return;
    const auto noise = kernels::jitter(pass.jitter, layout.stream_of(row, pass.random));
    kernels::noisy_row(context.isa(), d_input.row(row), noise, dx.row(row), dx.cols, kernels::Write::add);
  });
}

}  // namespace switchyard
