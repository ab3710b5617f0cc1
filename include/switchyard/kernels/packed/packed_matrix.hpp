// A tensor over packed bytes.
#pragma once

#include <memory>
#include <utility>

#include <switchyard/core/tensor.hpp>
#include <switchyard/kernels/packed/panel_kernel.hpp>

namespace switchyard::kernels {

template <class Stored>
class PackedMatrix final : public PackedWeight {
 public:
  /// `keeper` holds on to `data`.
  PackedMatrix(const PackedLayout& layout, const std::byte* data, std::shared_ptr<const void> keeper)
      : layout_(layout), data_(data), keeper_(std::move(keeper)) {}

  [[nodiscard]] const WeightKernel& kernel() const override { return panel_kernel<Stored>(); }

  void read(Index row, Range across, float* values) const override {
    unpack_row<Stored>(layout_, data_, row, across, values);
  }

  [[nodiscard]] std::span<const std::byte> bytes() const override { return {data_, data_ + layout_.bytes()}; }

 private:
  PackedLayout layout_;
  const std::byte* data_;
  std::shared_ptr<const void> keeper_;
};

/// A tensor over packed bytes of any alignment. `keeper` holds on to them, and to `origin`. As a template,
/// this costs a program that packs nothing no time to compile.
template <class Keeper>
Tensor packed_tensor(const PackedLayout& layout, const std::byte* data, const std::shared_ptr<Keeper>& keeper,
                     const Origin* origin = nullptr) {
  return with_packed_type(layout.dtype(), [&]<class Stored>(Stored) {
    return Tensor::packed(std::make_shared<PackedMatrix<Stored>>(layout, data, keeper), layout.dtype(),
                          layout.shape(), origin);
  });
}

SWITCHYARD_COMPILED(packed_tensor<const switchyard::detail::Memory>);
SWITCHYARD_COMPILED(packed_tensor<const Origin>);

}  // namespace switchyard::kernels
