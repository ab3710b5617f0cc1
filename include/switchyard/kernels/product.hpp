// One matrix product on one thread, for operands of any stored type.
#pragma once

#include <switchyard/core/context.hpp>
#include <switchyard/kernels/inner_product.hpp>
#include <switchyard/kernels/operand.hpp>
#include <switchyard/kernels/outer_product.hpp>
#include <switchyard/kernels/rows.hpp>

namespace switchyard::kernels {

/// Multiplies into results of type Result, with a workspace for each worker of a context.
template <class Result>
class Multiplier {
 public:
  using Real = RealOf<Result>;

  /// A bfloat16 result is summed in float first, in blocks of this size.
  static constexpr Shape summed_block{96, 512};

  Multiplier(Context& context, Scratch& scratch)
      : isa_(context.isa()),
        workspaces_(scratch.matrix<Real>(context.threads(), product_workspace + summed_values)) {}

  /// c (+)= a · b
  void operator()(const Operand& a, const Operand& b, MatrixView<Result> c, Write write, Index worker) const {
    Real* workspace = workspaces_.row(worker);
    if constexpr (std::same_as<Result, Real>) {
      multiply(a, b, c, write, workspace);
    } else {
      for (Index i0 = 0; i0 < c.rows; i0 += summed_block.rows) {
        for (Index j0 = 0; j0 < c.cols; j0 += summed_block.cols) {
          const Range down = run_from(i0, summed_block.rows, c.rows);
          const Range across = run_from(j0, summed_block.cols, c.cols);
          const Range deep{0, a.cols()};
          const MatrixView<Real> sums{workspace + product_workspace, down.size(), across.size()};
          multiply(a.block(down, deep), b.block(deep, across), sums, Write::replace, workspace);
          for (Index i = 0; i < sums.rows; ++i)
            scale_row(isa_, sums.row(i), 1, &c(i0 + i, j0), sums.cols, write);
        }
      }
    }
  }

 private:
  static constexpr Index summed_values =
      std::same_as<Result, Real> ? 0 : summed_block.rows * summed_block.cols;

  /// The choice ignores the number of rows, so that a token's result is the same in any batch.
  void multiply(const Operand& a, const Operand& b, MatrixView<Real> c, Write write, Real* workspace) const {
    if constexpr (std::same_as<Real, float>) {
      constexpr Index shortest_inner = 192;  // below this, adding up the lanes costs more than packing
      if (!a.is_transposed && b.is_transposed && a.cols() >= shortest_inner) {
        return inner_product(isa_, a.stored, b.stored, c, write, workspace);
      }
    }
    outer_product(isa_, a, b, c, write, workspace);
  }

  InstructionSet isa_;
  MatrixView<Real> workspaces_;
};

}  // namespace switchyard::kernels
