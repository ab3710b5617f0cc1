// Which process writes which piece of each tensor, when several save one model.
#pragma once

#include <span>

#include <switchyard/core/distributed/partition.hpp>

namespace switchyard::detail {

/// Every process knows a tensor's type and whether it is packed, even if it holds none of it.
struct ShareToWrite {
  Piece piece;
  TensorView values{};  ///< Without data where another process writes that piece, or if it is packed.
  bool is_packed = false;
  std::span<const std::byte> packed{};  ///< Empty where another process writes it.
};

/// One for each tensor of `whole`.
template <class Weights>
List<ShareToWrite> shares_to_write(const Weights& whole, const Weights& share, Context& context) {
  const List<const Tensor*> held = tensors_of(share);
  List<ShareToWrite> shares;
  List<Index> forms;  // 2 · type + whether it is packed, from the process that writes the first piece
  Index next = 0;
  for_each_parameter(whole, [&](const Parameter& parameter, const Tensor& tensor) {
    const Piece piece = piece_of(parameter, tensor.shape(), Partition::of(context));
    ShareToWrite& own = shares.emplace_back(ShareToWrite{piece});
    forms.push_back(0);
    if (piece.rows.size() == 0) return;
    const Tensor& values = *held[next++];
    const bool is_packed = values.packed() != nullptr;
    require(!is_packed || piece.shape() == piece.whole, parameter.path.str(),
            "packed parts of a matrix cannot be joined: save them unpacked");
    if (!is_first_holder(parameter.expert >= 0, piece, context)) return;
    if (is_packed) own.packed = values.packed()->bytes();
    if (!is_packed) own.values = values.view();
    if (piece.rows.begin + piece.cols.begin == 0)
      forms.back() = 2 * static_cast<Index>(values.dtype()) + (is_packed ? 1 : 0);
  });
  context.group(&Team::all).sum(std::span<Index>(forms));
  for (Index i = 0; i < shares.size(); ++i) {
    shares[i].values.dtype = static_cast<DType>(forms[i] / 2);
    shares[i].is_packed = forms[i] % 2 == 1;
  }
  return shares;
}

}  // namespace switchyard::detail
