// Rotary positions (Su et al., arXiv 2104.09864). In each head of width d, the pair (i, i + d/2) is turned by
// position · base^(−2i/d), so the product of a query and a key depends only on their distance.
#pragma once

#include <cmath>

#include <switchyard/core/context.hpp>
#include <switchyard/core/token_layout.hpp>
#include <switchyard/kernels/rows/rotation.hpp>

namespace switchyard {

/// turns [rows, d_kv]: each row's cosines, and then its sines. A position counts the real tokens before it,
/// and `earlier(sequence)` more.
template <class Real>
void rotary_turns(double base, Index d_kv, const TokenLayout& layout, FunctionRef<Index(Index)> earlier,
                  Matrix<Real>& turns, Context& context) {
  const Index pairs = d_kv / 2;
  Scratch scratch = context.scratch();
  auto* speed = scratch.array<double>(pairs);
  for (Index i = 0; i < pairs; ++i) speed[i] = std::pow(base, -as_double(i) / as_double(pairs));
  turns.reuse_as(layout.rows(), d_kv);
  context.for_each_row(layout.rows(), 32 * d_kv, [&](Index row) {
    const double position = as_double(earlier(layout.sequence_of(row)) + layout.position_of(row));
    for (Index i = 0; i < pairs; ++i) {
      turns(row, i) = static_cast<Real>(std::cos(position * speed[i]));
      turns(row, i + pairs) = static_cast<Real>(std::sin(position * speed[i]));
    }
  });
}

/// Turns every head of `x` [rows, heads · d_kv] in place. With a direction of −1 it is its own backward pass.
template <class Scalar, class Real = RealOf<Scalar>>
void rotate_heads(In<Real> turns, RealOf<Scalar> direction, MatrixView<Scalar> x, Context& context) {
  if (turns.cols == 0) return;
  require(turns.rows == x.rows && x.cols % turns.cols == 0, "attention", "turns of shape ", turns.shape(),
          " do not fit heads of shape ", x.shape());
  context.for_each_row(x.rows, x.cols, [&](Index row) {
    for (Index first = 0; first < x.cols; first += turns.cols)
      kernels::rotate_row(context.isa(), turns.row(row), direction, &x(row, first), turns.cols / 2);
  });
}

}  // namespace switchyard
