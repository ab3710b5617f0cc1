// The router: the scores of W x + b, in float32 even when the tokens are bfloat16.
#pragma once

#include <algorithm>
#include <optional>

#include <switchyard/core/basics/keep.hpp>
#include <switchyard/core/context.hpp>
#include <switchyard/core/parameters.hpp>
#include <switchyard/core/token_layout.hpp>
#include <switchyard/kernels/grouped_products.hpp>
#include <switchyard/kernels/rows/bias.hpp>
#include <switchyard/kernels/rows/noise.hpp>
#include <switchyard/routing/score.hpp>

namespace switchyard {

struct RouterWeights {
  Tensor weight{};          ///< [experts, d_model]
  Tensor bias{};            ///< [1, experts], or none
  Tensor selection_bias{};  ///< [1, experts], or none. It is added to the scores where experts are ranked.

  static RouterWeights declare(Index d_model, Index experts, bool with_bias = false,
                               bool with_selection_bias = false) {
    const Tensor vector = Tensor::declared(1, experts);
    return {Tensor::declared(experts, d_model), with_bias ? vector : Tensor(),
            with_selection_bias ? vector : Tensor()};
  }

  static void visit(auto& self, const Path& path, const auto& visitor) {
    visitor(Parameter{path.child("classifier.weight"), Role::router}, self.weight);
    visitor(Parameter{path.child("classifier.bias"), Role::router_bias}, self.bias);
    visitor(Parameter{path.child("selection_bias"), Role::selection_bias}, self.selection_bias);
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
    if (!layout.is_real(pass.first_row + row)) return fill(input.slice({row, row + 1}), 0);
    const auto noise = kernels::jitter(pass.jitter, layout.stream_of(pass.first_row + row, pass.random));
    kernels::noisy_row(context.isa(), x.row(row), noise, input.row(row), x.cols);
    if (pass.in_bfloat16) round_to_bfloat16(input.row(row), x.cols);
  });
  return input;
}

}  // namespace detail

/// `in_bfloat16` rounds the input, the weight, the logits, the probabilities and the logits' gradient. With
/// `only`, the pass gets just those rows.
template <ActivationScalar Scalar>
void router_forward(const RouterWeights& weights, In<Scalar> x, const TokenLayout& layout, double jitter,
                    const Mode& mode, RouterPass<RealOf<Scalar>>& pass, Context& context,
                    bool in_bfloat16 = false, Keep keep = Keep::activations,
                    Scoring scoring = Scoring::softmax, std::optional<Range> only = {}) {
  using Real = RealOf<Scalar>;
  const Index experts = weights.weight.rows();
  require_shape(x.shape(), {layout.rows(), weights.weight.cols()}, "router", "tokens");
  if (only) x = x.slice(*only);
  pass.first_row = only ? only->begin : 0;
  pass.jitter = mode.noise(jitter);
  pass.random = mode.random.at("jitter");
  pass.in_bfloat16 = in_bfloat16;
  pass.scoring = scoring;

  Scratch scratch = context.scratch();
  const Tensor weight = detail::router_weight(weights.weight, pass, scratch, context.isa());
  const MatrixView<Real> logits = pass.logits.reuse_as(x.rows, experts);
  if (keep == Keep::results && pass.jitter == 0 && !in_bfloat16) {
    pass.input.reuse_as(0, 0);  // so that a backward pass is refused
    kernels::full_precision_forward(weight, x, logits, context);
  } else {
    kernels::full_precision_forward(weight, detail::router_input<Scalar>(x, layout, pass, context), logits,
                                    context);
  }
  score_experts(
      pass, layout, context,
      kernels::read_vector<Real>(context.isa(), weights.bias, experts, scratch, "router", "a bias"));
}

/// Adds to `gradients` and to `dx`. It leaves the logits' gradient in `d.d_probabilities`.
template <ActivationScalar Scalar>
void router_backward(const RouterWeights& weights, const RouterPass<RealOf<Scalar>>& pass,
                     const TokenLayout& layout, const RouterGradient<RealOf<Scalar>>& d,
                     RouterWeights& gradients, MatrixView<Scalar> dx, Context& context) {
  using Real = RealOf<Scalar>;
  require_shape(dx.shape(), pass.input.shape(), "router", "dx");
  score_backward(pass, d, context);
  const MatrixView<Real> d_logits = d.d_probabilities;
  kernels::bias_backward(d_logits, gradients.bias, context);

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

SWITCHYARD_COMPILED_FOR_TOKENS(router_forward);
SWITCHYARD_COMPILED_FOR_TOKENS(router_backward);

}  // namespace switchyard
