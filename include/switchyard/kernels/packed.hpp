// Copies of weights for fast inference, in the order in which the products read them.
#pragma once

#include <algorithm>
#include <memory>

#include <switchyard/kernels/convert.hpp>
#include <switchyard/kernels/packed/pack.hpp>
#include <switchyard/kernels/packed/packed_matrix.hpp>

namespace switchyard {
namespace detail {

/// One block of memory for all matrices, which gives huge pages to the small ones too.
class PackedMemory {
 public:
  explicit PackedMemory(Index bytes) : memory_(std::make_shared<const Memory>(bytes)) {}

  [[nodiscard]] const std::shared_ptr<const Memory>& keeper() const { return memory_; }

  std::byte* take(Index bytes, Context& context) {
    used_ += bytes;
    touch_pages(context);
    return memory_->data() + used_ - bytes;
  }

 private:
  /// The system clears a page at its first use. Left to the packing, all threads would wait for the same one.
  void touch_pages(Context& context) {
    if (touched_ >= used_) return;
    const Index end =
        std::min(memory_->size(), touched_ + round_up(used_ - touched_, context.threads() * huge_page));
    context.parallel_for(ceil_div(end - touched_, huge_page), [&](Index page, Index /*worker*/) {
      memory_->data()[touched_ + page * huge_page] = {};
    });
    touched_ = end;
  }

  std::shared_ptr<const Memory> memory_;
  Index used_ = 0;
  Index touched_ = 0;
};

}  // namespace detail

/// An inference-only copy in float32, bfloat16, int8 or int4, which a layer or a model takes like any
/// weights. Each tensor gets its stored_type(), and one that is packed in it already stays where it is. Move
/// the weights in, and each is freed once it is copied. With a partition, it is that share of them.
template <class Weights>
Weights packed(Weights weights, DType dtype, Context& context, const Partition& partition = {}) {
  require(kernels::can_be_packed(dtype), "packed", "the type must be float32, bfloat16, int8 or int4, got ",
          name_of(dtype));
  const auto needs_packing = [&](const Parameter& parameter, const Tensor& tensor, Shape kept) {
    return parameter.is_narrowable() && kept.rows > 0 &&
           (tensor.packed() == nullptr || tensor.dtype() != stored_type(parameter, dtype) ||
            kept != tensor.shape());
  };
  Index bytes = 0;
  for_each_parameter(weights, [&](const Parameter& parameter, const Tensor& tensor) {
    const Shape kept = piece_of(parameter, tensor.shape(), partition).shape();
    if (needs_packing(parameter, tensor, kept))
      bytes += kernels::PackedLayout(kept, stored_type(parameter, dtype)).bytes();
  });
  detail::PackedMemory memory(bytes);
  for_each_parameter(weights, [&](const Parameter& parameter, Tensor& tensor) {
    const Piece piece = piece_of(parameter, tensor.shape(), partition);
    tensor = cut(std::move(tensor), piece, context);
    if (!parameter.is_narrowable()) tensor = convert(parameter, tensor, dtype, context);
    if (!needs_packing(parameter, tensor, tensor.shape())) return;
    tensor = detail::naming_errors(detail::source_of(parameter, tensor), tensor, [&] {
      const kernels::PackedLayout layout(tensor.shape(), stored_type(parameter, dtype));
      std::byte* place = memory.take(layout.bytes(), context);
      kernels::pack(tensor, layout, place, context);
      return kernels::packed_tensor(layout, place, memory.keeper());
    });
  });
  return weights;
}

}  // namespace switchyard
