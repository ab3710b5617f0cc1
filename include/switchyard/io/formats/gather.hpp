// Brings a tensor whose pieces lie on several processes to the first of them, a few megabytes at a time.
// A file then has one writer. Several would lose data on NFS, whose clients each write whole pages.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include <switchyard/core/distributed/partition.hpp>

namespace switchyard::detail {

class Gatherer {
 public:
  using Sink = FunctionRef<void(std::span<const std::byte>)>;

  explicit Gatherer(ProcessGroup& members, Index most_bytes = Index{4} << 20)
      : members_(members), most_bytes_(most_bytes) {}

  /// All members call it, each with its own piece in `values`, or with no data there. On the first member,
  /// `sink` gets the whole tensor's bytes in order.
  void gather(const TensorView& values, const Piece& piece, Sink sink) {
    exchange_pieces(values.data == nullptr ? Piece{piece.whole} : piece);
    const Shape whole = piece.whole;
    const Index row_bytes = whole.cols * size_of(values.dtype);
    const bool first_has_all = pieces_[0].shape() == whole;
    if (first_has_all && members_.rank() > 0) return;
    if (first_has_all && values.stride == whole.cols) return sink({values.data, values.row(whole.rows)});
    if (first_has_all) {
      for (Index i = 0; i < whole.rows; ++i) sink({values.row(i), values.row(i) + row_bytes});
      return;
    }
    const Index run = std::max<Index>(1, most_bytes_ / row_bytes);
    for (Index first = 0; first < whole.rows; first += run) {
      const Range rows = run_from(first, run, whole.rows);
      send_to_first(values, rows);
      if (members_.rank() == 0) sink(assembled(rows, size_of(values.dtype)));
    }
  }

 private:
  static Range overlap(Range a, Range b) {
    const Index begin = std::max(a.begin, b.begin);
    return {begin, std::max(begin, std::min(a.end, b.end))};
  }

  void exchange_pieces(const Piece& own) {
    List<Index> bounds(4 * members_.size());
    std::ranges::copy(std::array{own.rows.begin, own.rows.end, own.cols.begin, own.cols.end},
                      &bounds[4 * members_.rank()]);
    members_.sum(std::span<Index>(bounds));
    pieces_.clear();
    for (Index i = 0; i < bounds.size(); i += 4)
      pieces_.push_back({own.whole, {bounds[i], bounds[i + 1]}, {bounds[i + 2], bounds[i + 3]}});
  }

  /// Leaves each member's part of `rows` in the first member's `received_`, one after another.
  void send_to_first(const TensorView& values, Range rows) {
    const Index element_bytes = size_of(values.dtype);
    const Piece& own = pieces_[members_.rank()];
    sent_.clear();
    for (Index i = overlap(own.rows, rows).begin; i < overlap(own.rows, rows).end; ++i) {
      const std::byte* row = values.row(i - own.rows.begin);
      sent_.insert(sent_.end(), row, row + own.cols.size() * element_bytes);
    }
    List<Index> sent_elements(members_.size());
    List<Index> received_elements(members_.size());
    sent_elements[0] = sent_.size() / element_bytes;
    Index all = 0;
    for (Index m = 0; m < members_.size() && members_.rank() == 0; ++m)
      all += received_elements[m] = overlap(pieces_[m].rows, rows).size() * pieces_[m].cols.size();
    received_.resize(all * element_bytes);
    members_.all_to_all(sent_.data(), sent_elements, received_.data(), received_elements, element_bytes);
  }

  std::span<const std::byte> assembled(Range rows, Index element_bytes) {
    const Index row_bytes = pieces_[0].whole.cols * element_bytes;
    in_order_.resize(rows.size() * row_bytes);
    const std::byte* next = received_.data();
    for (const Piece& piece : pieces_) {
      const Index bytes = piece.cols.size() * element_bytes;
      for (Index i = overlap(piece.rows, rows).begin; i < overlap(piece.rows, rows).end; ++i, next += bytes)
        std::copy_n(next, bytes, &in_order_[(i - rows.begin) * row_bytes + piece.cols.begin * element_bytes]);
    }
    return in_order_;
  }

  ProcessGroup& members_;
  Index most_bytes_;
  List<Piece> pieces_;  // of each member
  List<std::byte> sent_;
  List<std::byte> received_;
  List<std::byte> in_order_;
};

}  // namespace switchyard::detail
