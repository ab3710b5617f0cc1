// Packs single weights, and multiplies by them in each arithmetic.
#pragma once

#include <switchyard/kernels/grouped_products.hpp>
#include <switchyard/kernels/packed.hpp>

#include "support/catch.hpp"
#include "support/instruction_sets.hpp"
#include "support/values.hpp"

namespace switchyard::test {

/// An expert's, since only those become int4.
struct OneWeight {
  Tensor matrix;

  static void visit(auto& self, const Path& path, const auto& visitor) {
    visitor(Parameter{path.child("matrix"), Role::projection, 0, 1}, self.matrix);
  }
};

inline DType each_packed_type() {
  return GENERATE(DType::float32, DType::bfloat16, DType::int8, DType::int4);
}

/// Each instruction set, with and without its dot products.
inline ContextOptions each_arithmetic() {
  const InstructionSet isa = each_instruction_set();
  return {.threads = 1, .instruction_set = isa, .dot_products = GENERATE(true, false)};
}

inline Tensor packed_copy(const Tensor& weight, DType dtype, Context& context) {
  return packed(OneWeight{weight}, dtype, context).matrix;
}

template <class X>
Matrix<RealOf<X>> times(const Tensor& weight, MatrixView<X> x, Context& context) {
  Matrix<RealOf<X>> y(x.rows, weight.rows());
  kernels::linear_forward(weight, x, y.view(), context);
  return y;
}

}  // namespace switchyard::test
