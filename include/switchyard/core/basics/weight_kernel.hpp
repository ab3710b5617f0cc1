// A forward product that a weight brings with it, so that a program with no such weight compiles none of it.
#pragma once

#include <cstddef>

#include <switchyard/core/basics/function_ref.hpp>
#include <switchyard/core/basics/tensor_view.hpp>
#include <switchyard/core/machine/instruction_set.hpp>

namespace switchyard {

class Tensor;

/// x · Wᵀ on one thread, for W [out, in]. It has no state.
class WeightKernel {
 public:
  /// A product's run of outputs must start at a multiple of this.
  static constexpr Index strip = 64;

  /// Takes a block of a product: all rows, and these outputs. Unless `scales` is null, it has a float of any
  /// alignment for each output, by which the sums are yet to be multiplied. `sums` has no rows if the block
  /// is in its place already.
  using Receiver = FunctionRef<void(Range outputs, MatrixView<const float> sums, const std::byte* scales)>;

  /// If not, the general products serve.
  [[nodiscard]] virtual bool serves(const Tensor& /*weight*/, DotProducts /*dot_products*/) const {
    return true;
  }

  /// Floats, starting on a cache line, that a product with this many rows needs.
  [[nodiscard]] virtual Index workspace(const Tensor& weight, Index rows) const = 0;

  /// [blocks, floats in each] of one token of this width, in the form that this kernel multiplies.
  [[nodiscard]] virtual Shape form_of_token(Index width, DotProducts dot_products) const = 0;

  /// Puts x [rows, in] into that form, as [blocks, rows, floats] at the start of a workspace.
  virtual void prepare(InstructionSet isa, DotProducts dot_products, const TensorView& x,
                       float* workspace) const = 0;

  /// The prepared rows · W[outputs]ᵀ. Each sum's order depends on `in` alone. `place` is empty, or is
  /// [rows, out], and then gets the blocks that need no trimming.
  virtual void multiply(InstructionSet isa, DotProducts dot_products, const Tensor& weight, Index rows,
                        Range outputs, float* workspace, MatrixView<float> place, Receiver receive) const = 0;

 protected:
  ~WeightKernel() = default;
};

}  // namespace switchyard
