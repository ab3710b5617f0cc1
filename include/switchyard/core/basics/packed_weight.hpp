// A weight that is stored in the order in which one kernel reads it. It brings that kernel with it, so a
// program that packs nothing compiles none of it.
#pragma once

#include <cstddef>
#include <span>

#include <switchyard/core/basics/function_ref.hpp>
#include <switchyard/core/basics/tensor_view.hpp>
#include <switchyard/core/machine/instruction_set.hpp>

namespace switchyard {

/// W [out, in], for the forward pass only.
class PackedWeight {
 public:
  /// A product's run of outputs must start at a multiple of this.
  static constexpr Index strip = 64;

  /// Takes a block of a product: all rows, and these outputs. Unless `scales` is null, it has a float of any
  /// alignment for each output, by which the sums are yet to be multiplied.
  using Receiver = FunctionRef<void(Range outputs, MatrixView<const float> sums, const std::byte* scales)>;

  PackedWeight() = default;
  PackedWeight(const PackedWeight&) = delete;
  PackedWeight& operator=(const PackedWeight&) = delete;
  virtual ~PackedWeight() = default;

  /// Floats, starting on a cache line, that a product with this many rows needs.
  [[nodiscard]] virtual Index workspace(Index rows) const = 0;

  /// Puts x [rows, in] into the workspace, in the form that any weight of this type multiplies.
  virtual void prepare(InstructionSet isa, DotProducts dot_products, const TensorView& x,
                       float* workspace) const = 0;

  /// The prepared rows · W[outputs]ᵀ, on one thread. Each sum's order depends on `in` alone.
  virtual void multiply(InstructionSet isa, DotProducts dot_products, Index rows, Range outputs,
                        float* workspace, Receiver receive) const = 0;

  /// Part of one row of W, as an embedding needs it.
  virtual void read(Index row, Range across, float* values) const = 0;

  /// All of it, as a file holds it.
  [[nodiscard]] virtual std::span<const std::byte> bytes() const = 0;
};

}  // namespace switchyard
