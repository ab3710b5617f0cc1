// Token ids to rows of a table [vocabulary, d_model].
#pragma once

#include <cstdint>
#include <span>

#include <switchyard/core/context.hpp>
#include <switchyard/core/gradient.hpp>
#include <switchyard/core/token_layout.hpp>
#include <switchyard/kernels/rows/sums.hpp>

namespace switchyard {

using Token = std::int64_t;

namespace detail {

inline void require_ids(std::span<const Token> ids, const TokenLayout& layout, Index vocabulary) {
  require(std::ssize(ids) == layout.rows(), "embedding", "expected ", layout.rows(), " token ids, got ",
          ids.size());
  for (Index row = 0; row < layout.rows(); ++row) {
    const Token id = ids.data()[row];
    require(!layout.is_real(row) || (id >= 0 && id < vocabulary), "embedding", "token id ", id,
            " in sequence ", layout.sequence_of(row), " is outside the vocabulary of ", vocabulary);
  }
}

}  // namespace detail

/// y[row] = table[ids[row]], and zero for padding, whose id is not read.
template <ActivationScalar Scalar>
void embedding_forward(const Tensor& table, std::span<const Token> ids, const TokenLayout& layout,
                       MatrixView<Scalar> y, Context& context) {
  detail::require_ids(ids, layout, table.rows());
  require_shape(y.shape(), {layout.rows(), table.cols()}, "embedding", "an output");
  context.for_each_row(y.rows, y.cols, [&](Index row) {
    if (!layout.is_real(row)) return fill(y.slice({row, row + 1}), Scalar(0));
    kernels::read_row(context.isa(), table, ids.data()[row], y.row(row));
  });
}

/// gradient[ids[row]] += dy[row], in row order.
template <ActivationScalar Scalar>
void embedding_backward(std::span<const Token> ids, const TokenLayout& layout, In<Scalar> dy,
                        Tensor& gradient, Context& context) {
  detail::require_ids(ids, layout, gradient.rows());
  require_shape(dy.shape(), {layout.rows(), gradient.cols()}, "embedding", "dy");
  if (!gradient.has_values()) return;
  const auto d_table = Gradient(gradient).to_add_to<RealOf<Scalar>>();
  for (Index row = 0; row < dy.rows; ++row) {
    if (layout.is_real(row))
      kernels::add_row(context.isa(), dy.row(row), d_table.row(ids.data()[row]), dy.cols);
  }
}

}  // namespace switchyard
