// A bias [1, n] that is added to every row. Both passes do nothing where there is none.
#pragma once

#include <switchyard/core/context.hpp>
#include <switchyard/core/gradient.hpp>
#include <switchyard/kernels/rows/sums.hpp>

namespace switchyard::kernels {

template <class Y>
void bias_forward(const Tensor& bias, MatrixView<Y> y, Context& context) {
  if (!bias.exists()) return;
  Scratch scratch = context.scratch();
  const auto* values = read_vector<RealOf<Y>>(context.isa(), bias, y.cols, scratch, "projection", "a bias");
  context.for_each_row(y.rows, y.cols,
                       [&](Index row) { add_row(context.isa(), values, y.row(row), y.cols); });
}

/// gradient += Σ dy, in row order.
template <class Y>
void bias_backward(MatrixView<Y> dy, Tensor& gradient, Context& context) {
  if (!gradient.has_values()) return;
  require_shape(gradient.shape(), {1, dy.cols}, "backward", "a bias gradient");
  auto* sums = Gradient(gradient).to_add_to<RealOf<Y>>().data;
  add_rows<std::remove_const_t<Y>>(context.isa(), dy, sums);
}

}  // namespace switchyard::kernels
