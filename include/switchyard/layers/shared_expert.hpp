// A dense network beside the routed experts, for every real token: y += g · S(x), where g is
// sigmoid(w · x), or 1 without a gate.
#pragma once

#include <cmath>

#include <switchyard/layers/dropout.hpp>
#include <switchyard/layers/feed_forward.hpp>

namespace switchyard {

struct SharedExpertWeights {
  FeedForwardWeights network{};
  Tensor gate{};  ///< [1, d_model], or none

  [[nodiscard]] bool exists() const { return network.wi.exists(); }

  static void visit(auto& self, const Path& path, const auto& visitor) {
    FeedForwardWeights::visit(self.network, path.child("shared_expert"), visitor);
    visitor(Parameter{path.child("shared_expert_gate.weight"), Role::router}, self.gate);
  }
};

template <class Scalar>
struct SharedExpertPass {
  Matrix<Scalar> input;   ///< [rows, d_model], with zeros for padding. Only a backward pass needs it.
  Matrix<Scalar> output;  ///< [rows, d_model] S(x)
  List<RealOf<Scalar>> gates;
  ExpertsPass<Scalar> network;
};

/// Leaves S(x) and g in `pass`, for add_shared_expert(). In between, `x` may be overwritten.
template <ActivationScalar Scalar>
void shared_expert_forward(const SharedExpertWeights& weights, Activation activation, double dropout_rate,
                           In<Scalar> x, const TokenLayout& layout, const Mode& mode,
                           SharedExpertPass<Scalar>& pass, Context& context, Keep keep) {
  using Real = RealOf<Scalar>;
  const MatrixView<Scalar> output = pass.output.reuse_as(x.rows, x.cols);
  const MatrixView<Scalar> input = keep == Keep::activations ? pass.input.reuse_as(x.rows, x.cols) : output;
  copy_without_padding(x, layout, input, context);
  pass.gates.reset(x.rows, 1);
  if (weights.gate.exists()) {
    kernels::full_precision_forward(weights.gate, input, MatrixView<Real>{pass.gates.data(), x.rows, 1},
                                    context);
    for (Real& gate : pass.gates) gate = 1 / (1 + std::exp(std::min<Real>(-gate, 80)));
  }
  feed_forward(weights.network, activation, dropout_rate, input, layout, mode, output, pass.network, context,
               keep);
}

template <ActivationScalar Scalar>
void add_shared_expert(const SharedExpertPass<Scalar>& pass, Out<Scalar> y, Context& context) {
  context.for_each_row(y.rows, y.cols, [&](Index row) {
    kernels::scale_row(context.isa(), pass.output.row(row), pass.gates[row], y.row(row), y.cols,
                       kernels::Write::add);
  });
}

/// Adds to `gradients`, and writes its own part of the input's gradient to `dx`.
template <ActivationScalar Scalar>
void shared_expert_backward(const SharedExpertWeights& weights, const SharedExpertPass<Scalar>& pass,
                            const TokenLayout& layout, In<Scalar> dy, SharedExpertWeights& gradients,
                            Out<Scalar> dx, Context& context) {
  using Real = RealOf<Scalar>;
  Scratch scratch = context.scratch();
  const auto d_logit = scratch.matrix<Real>(dy.rows, 1);
  copy_without_padding(dy, layout, dx, context);
  context.for_each_row(dx.rows, dx.cols, [&](Index row) {
    const Real g = pass.gates[row];
    d_logit(row, 0) =
        g * (1 - g) * kernels::dot_rows(context.isa(), dx.row(row), pass.output.row(row), dx.cols);
    kernels::scale_row(context.isa(), dx.row(row), g, dx.row(row), dx.cols);
  });
  feed_forward_backward(weights.network, pass.network, pass.input, dx, gradients.network, dx, context);
  if (weights.gate.exists())
    kernels::linear_backward(weights.gate, pass.input.view(), d_logit, gradients.gate, dx, context,
                             kernels::Write::add);
}

}  // namespace switchyard
