// T5's norm on queries or keys: on each head alone, or on all heads together. Model parallelism splits the
// heads, so the first form shares its weight among processes, and the second its sums.
#pragma once

#include <array>
#include <cmath>

#include <switchyard/kernels/rows/bias.hpp>
#include <switchyard/kernels/rows/partial_sums.hpp>

namespace switchyard {

enum class QueryKeyNorm : std::uint8_t { none, each_head, all_heads };

constexpr std::string_view name_of(QueryKeyNorm norm) {
  constexpr std::array names{"none", "each-head", "all-heads"};
  return names[static_cast<std::size_t>(norm)];
}

constexpr std::array<QueryKeyNorm, 3> choices_for(QueryKeyNorm /*kind*/) {
  return {QueryKeyNorm::none, QueryKeyNorm::each_head, QueryKeyNorm::all_heads};
}

/// A run is the values that are normed together.
template <class Real>
struct HeadNormPass {
  Matrix<Real> unit;         ///< [runs, their width] u = x / rms(x)
  Matrix<Real> inverse_rms;  ///< [runs, 1]
};

namespace detail {

/// Turns each run's sum into its mean.
template <class Real>
void average_runs(QueryKeyNorm kind, Index width, MatrixView<Real> sums, Context& context) {
  if (kind == QueryKeyNorm::all_heads) {
    kernels::sum_over_model(sums, context);
    width = context.group(&Team::model).total(width);
  }
  for (Index run = 0; run < sums.rows; ++run) sums(run, 0) /= static_cast<Real>(width);
}

template <class T>
MatrixView<T> as_runs(MatrixView<T> x, Index width) {
  require(x.stride == x.cols && x.cols % width == 0, "attention", "a norm of width ", width,
          " does not fit heads of shape ", x.shape());
  return {x.data, x.rows * (x.cols / width), width};
}

}  // namespace detail

/// x = w ⊙ u, in place.
template <ActivationScalar Scalar, class Real = RealOf<Scalar>>
void head_norm_forward(const Tensor& weight, QueryKeyNorm kind, double epsilon, MatrixView<Scalar> x,
                       HeadNormPass<Real>& pass, Context& context) {
  if (kind == QueryKeyNorm::none) return;
  const auto runs = detail::as_runs(x, weight.cols());
  Scratch scratch = context.scratch();
  const Real* w =
      kernels::read_vector<Real>(context.isa(), weight, runs.cols, scratch, "attention", "a norm");
  const auto u = pass.unit.reuse_as(runs.rows, runs.cols);
  const auto r = pass.inverse_rms.reuse_as(runs.rows, 1);
  context.for_each_row(runs.rows, runs.cols, [&](Index i) {
    r(i, 0) = kernels::dot_rows(context.isa(), runs.row(i), runs.row(i), runs.cols);
  });
  detail::average_runs(kind, runs.cols, r, context);
  context.for_each_row(runs.rows, runs.cols, [&](Index i) {
    if (is_finite(r(i, 0)))
      r(i, 0) = 1 / std::sqrt(r(i, 0) + static_cast<Real>(epsilon));  // an overflow must show
    kernels::scale_row(context.isa(), runs.row(i), r(i, 0), u.row(i), runs.cols);
    for (Index j = 0; j < runs.cols; ++j) runs(i, j) = static_cast<Scalar>(w[j] * u(i, j));
  });
}

/// With g = w ⊙ d:  dw += d ⊙ u,  and d becomes (g − u · mean(g ⊙ u)) / rms(x).
template <class Real>
void head_norm_backward(const Tensor& weight, QueryKeyNorm kind, const HeadNormPass<Real>& pass,
                        MatrixView<Real> d, Tensor& gradient, Context& context) {
  if (kind == QueryKeyNorm::none) return;
  const auto runs = detail::as_runs(d, weight.cols());
  require_shape(runs.shape(), pass.unit.shape(), "attention", "a norm's gradient");
  Scratch scratch = context.scratch();
  const Real* w =
      kernels::read_vector<Real>(context.isa(), weight, runs.cols, scratch, "attention", "a norm");
  const auto dw = scratch.matrix<Real>(1, runs.cols);
  const auto along = scratch.matrix<Real>(runs.rows, 1);
  fill(dw, 0);
  for (Index i = 0; i < runs.rows; ++i) {
    for (Index j = 0; j < runs.cols; ++j) {
      dw(0, j) += runs(i, j) * pass.unit(i, j);
      runs(i, j) *= w[j];
    }
    along(i, 0) = kernels::dot_rows(context.isa(), runs.row(i), pass.unit.row(i), runs.cols);
  }
  detail::average_runs(kind, runs.cols, along, context);
  context.for_each_row(runs.rows, runs.cols, [&](Index i) {
    kernels::scale_row(context.isa(), pass.unit.row(i), -along(i, 0), runs.row(i), runs.cols,
                       kernels::Write::add);
    kernels::scale_row(context.isa(), runs.row(i), pass.inverse_rms(i, 0), runs.row(i), runs.cols);
  });
  if (kind == QueryKeyNorm::each_head) kernels::sum_over_model(dw, context);
  kernels::bias_backward(dw, gradient, context);
}

}  // namespace switchyard
