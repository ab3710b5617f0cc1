// Which share of the weights one process holds.
#pragma once

#include <utility>

#include <switchyard/core/parameters.hpp>

namespace switchyard {

/// One of `count` nearly equal parts.
struct Part {
  Index index = 0;
  Index count = 1;

  [[nodiscard]] Range of(Index size) const { return even_part(size, count, index); }
  friend bool operator==(const Part&, const Part&) = default;
};

/// The default is everything.
struct Partition {
  Part experts{};  ///< Of each Switch layer's experts.
  Part model{};    ///< Of the attention heads and of d_ff.

  static Partition of(Context& context) {
    const auto part = [&](ProcessGroup& group) { return Part{group.rank(), group.size()}; };
    return {part(context.group(&Team::experts)), part(context.group(&Team::model))};
  }
};

/// A block of a whole tensor.
struct Piece {
  Shape whole{};
  Range rows{};
  Range cols{};

  static Piece all(Shape whole) { return {whole, {0, whole.rows}, {0, whole.cols}}; }
  [[nodiscard]] Shape shape() const { return {rows.size(), cols.size()}; }
  [[nodiscard]] Index size() const { return rows.size() * cols.size(); }
};

/// Has no rows for an expert that is owned elsewhere.
inline Piece piece_of(const Parameter& parameter, Shape whole, const Partition& partition) {
  Piece piece = Piece::all(whole);
  if (parameter.expert >= 0) {
    const Range own = partition.experts.of(parameter.experts);
    if (parameter.expert < own.begin || parameter.expert >= own.end) return {whole};
  }
  if (parameter.split == Split::none) return piece;
  Range& side = parameter.split == Split::rows ? piece.rows : piece.cols;
  const Index units = side.size() / parameter.split_unit;
  if (units < partition.model.count) {
    fail("model parallelism", parameter.path.str(), " belongs to ", units,
         " key heads or hidden units, too few to split ", partition.model.count, " ways");
  }
  const Range own = partition.model.of(units);
  side = {own.begin * parameter.split_unit, own.end * parameter.split_unit};
  return piece;
}

/// The processes that hold the same values as this one, and see other tokens.
inline ProcessGroup& holders_of(bool is_expert, Context& context) {
  return context.group(is_expert ? &Team::replicas : &Team::batch);
}

/// True on just one of the processes that hold a piece: the one that counts it in a norm, or saves it.
inline bool is_first_holder(bool is_expert, const Piece& piece, Context& context) {
  return holders_of(is_expert, context).rank() == 0 &&
         (piece.shape() != piece.whole || context.group(&Team::model).rank() == 0);
}

/// Calls `body(parameter, piece)` for each tensor that a process has a share of, in the order of that share.
template <class Weights, class Body>
void for_each_piece(const Weights& whole, const Partition& partition, const Body& body) {
  for_each_parameter(whole, [&](const Parameter& parameter, const Tensor& tensor) {
    const Piece piece = piece_of(parameter, tensor.shape(), partition);
    if (piece.rows.size() > 0) body(parameter, piece);
  });
}

/// A view of part of a tensor, or its shape if it has no values. Nothing is copied.
inline Tensor cut(Tensor whole, const Piece& piece) {
  if (piece.shape() == whole.shape()) return whole;
  if (piece.rows.size() == 0) return {};
  if (!whole.has_values()) return Tensor::declared(piece.rows.size(), piece.cols.size());
  require(whole.packed() == nullptr, "share_of",
          "packed weights cannot be cut: take the share first, and then pack it");
  return Tensor::shared(std::move(whole), piece.rows, piece.cols);
}

/// The share of whole weights that one process holds.
template <class Weights>
Weights share_of(Weights weights, const Partition& partition) {
  for_each_parameter(weights, [&](const Parameter& parameter, Tensor& tensor) {
    const Piece piece = piece_of(parameter, tensor.shape(), partition);
    tensor = cut(std::move(tensor), piece);
  });
  return weights;
}

}  // namespace switchyard
