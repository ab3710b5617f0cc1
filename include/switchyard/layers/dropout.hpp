// Dropout on a matrix of tokens.
#pragma once

#include <switchyard/core/context.hpp>
#include <switchyard/core/token_layout.hpp>
#include <switchyard/kernels/rows/noise.hpp>

namespace switchyard {

/// y (+)= scale · mask ⊙ x / (1 − rate) on real rows, and zero on padding. `y` may be the same memory as `x`.
/// With the same mode, it is its own backward pass.
template <ActivationScalar Scalar>
void dropout(double rate, In<Scalar> x, const TokenLayout& layout, const Mode& mode, MatrixView<Scalar> y,
             Context& context, kernels::Write write = kernels::Write::replace, double scale = 1) {
  require_fraction(rate, "dropout", "the rate");
  require_shape(x.shape(), {layout.rows(), y.cols}, "dropout", "tokens");
  require_shape(y.shape(), x.shape(), "dropout", "an output");
  context.for_each_row(x.rows, x.cols, [&](Index row) {
    if (!layout.is_real(row)) return fill(y.slice({row, row + 1}), Scalar(0));
    const auto noise = kernels::dropout(mode.noise(rate), layout.stream_of(row, mode.random));
    kernels::noisy_row(context.isa(), x.row(row), noise, y.row(row), x.cols, write,
                       static_cast<RealOf<Scalar>>(scale));
  });
}

/// y = x on real rows, and zero on padding, whatever that holds.
template <ActivationScalar Scalar>
void copy_without_padding(In<Scalar> x, const TokenLayout& layout, MatrixView<Scalar> y, Context& context) {
  dropout(0, x, layout, evaluation, y, context);
}

}  // namespace switchyard
