// Completes a product whose inner side is split among processes, as heads and d_ff are in model parallelism.
#pragma once

#include <switchyard/core/context.hpp>
#include <switchyard/kernels/rows/sums.hpp>

namespace switchyard::kernels {

/// Replaces `values` by their sum over the model group, added up in Real.
template <class Scalar>
void sum_over_model(MatrixView<Scalar> values, Context& context) {
  using Real = RealOf<Scalar>;
  ProcessGroup& group = context.group(&Team::model);
  if (group.size() == 1) return;
  Scratch scratch = context.scratch();
  const MatrixView<Real> sums = scratch.matrix<Real>(values.rows, values.cols);
  for (Index i = 0; i < sums.rows; ++i) scale_row(context.isa(), values.row(i), 1, sums.row(i), sums.cols);
  group.sum(std::span<Real>(sums.data, sums.row(sums.rows)));
  for (Index i = 0; i < sums.rows; ++i) scale_row(context.isa(), sums.row(i), 1, values.row(i), sums.cols);
}

}  // namespace switchyard::kernels
