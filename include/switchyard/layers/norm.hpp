// T5's norm: y = w ⊙ x / sqrt(mean(x²) + ε). Padding rows give zeros whatever they hold, and so nothing
// that follows a norm meets a stray NaN.
#pragma once

#include <switchyard/core/basics/keep.hpp>
#include <switchyard/core/context.hpp>
#include <switchyard/core/gradient.hpp>
#include <switchyard/core/token_layout.hpp>
#include <switchyard/kernels/rows/rms_norm.hpp>

namespace switchyard {

template <class Scalar>
struct NormPass {
  Matrix<Scalar> x;
  List<RealOf<Scalar>> inverse_rms;
};

/// `weight` is [1, d_model]. `y` may be the same memory as `x`.
template <ActivationScalar Scalar>
void norm_forward(const Tensor& weight, double epsilon, In<Scalar> x, const TokenLayout& layout,
                  Out<Scalar> y, NormPass<Scalar>& pass, Context& context, Keep keep = Keep::activations) {
  using Real = RealOf<Scalar>;
  require_shape(x.shape(), {layout.rows(), weight.cols()}, "norm", "tokens");
  require_shape(y.shape(), x.shape(), "norm", "an output");
  Scratch scratch = context.scratch();
  const Real* w = kernels::read_vector<Real>(context.isa(), weight, x.cols, scratch, "norm", "a weight");
  const MatrixView<Scalar> saved = pass.x.reuse_as(keep == Keep::activations ? x.rows : 0, x.cols);
  pass.inverse_rms.resize(x.rows);
  context.for_each_row(x.rows, x.cols, [&](Index row) {
    if (!layout.is_real(row)) return fill(y.slice({row, row + 1}), Scalar(0));
    if (saved.rows > 0) std::copy_n(x.row(row), x.cols, saved.row(row));
    pass.inverse_rms[row] =
        kernels::rms_norm_row(context.isa(), x.row(row), w, static_cast<Real>(epsilon), y.row(row), x.cols);
  });
}

/// Adds to `gradient`, and writes or adds to `dx`.
template <ActivationScalar Scalar>
void norm_backward(const Tensor& weight, const NormPass<Scalar>& pass, const TokenLayout& layout,
                   In<Scalar> dy, Tensor& gradient, Out<Scalar> dx, Context& context,
                   kernels::Write write = kernels::Write::replace) {
  using Real = RealOf<Scalar>;
  require_shape(dy.shape(), pass.x.shape(), "norm", "dy");
  require_shape(dx.shape(), {layout.rows(), dy.cols}, "norm", "dx");
  require_shape(gradient.shape(), weight.shape(), "norm", "a gradient");
  Scratch scratch = context.scratch();
  const Real* w = kernels::read_vector<Real>(context.isa(), weight, dy.cols, scratch, "norm", "a weight");

  // One partial sum for each fixed run of rows, so that the thread count does not change the order.
  constexpr Index run = 64;
  const MatrixView<Real> partial = scratch.matrix<Real>(ceil_div(dy.rows, run), dy.cols);
  context.parallel_for(partial.rows, [&](Index task, Index /*worker*/) {
    fill(partial.slice({task, task + 1}), 0);
    const Range rows = run_from(task * run, run, dy.rows);
    for (Index row = rows.begin; row < rows.end; ++row) {
      if (layout.is_real(row)) {
        kernels::rms_norm_backward_row(context.isa(), pass.x.row(row), w, pass.inverse_rms[row], dy.row(row),
                                       partial.row(task), dx.row(row), dy.cols, write);
      } else if (write == kernels::Write::replace) {
        fill(dx.slice({row, row + 1}), Scalar(0));
      }
    }
  });
  if (!gradient.has_values()) return;
  Real* dw = Gradient(gradient).to_add_to<Real>().data;
  for (Index task = 0; task < partial.rows; ++task)
    kernels::add_row(context.isa(), partial.row(task), dw, dy.cols);
}

}  // namespace switchyard
