// A weight that is stored in the order in which its kernel reads it.
#pragma once

#include <cstddef>
#include <span>

#include <switchyard/core/basics/weight_kernel.hpp>

namespace switchyard {

/// W [out, in], for the forward pass only.
class PackedWeight {
 public:
  PackedWeight() = default;
  PackedWeight(const PackedWeight&) = delete;
  PackedWeight& operator=(const PackedWeight&) = delete;
  virtual ~PackedWeight() = default;

  [[nodiscard]] virtual const WeightKernel& kernel() const = 0;

  /// Part of one row of W, as an embedding needs it.
  virtual void read(Index row, Range across, float* values) const = 0;

  /// All of it, as a file holds it.
  [[nodiscard]] virtual std::span<const std::byte> bytes() const = 0;
};

}  // namespace switchyard
