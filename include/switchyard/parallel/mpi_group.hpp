// A ProcessGroup over an MPI communicator.
#pragma once

#include <algorithm>
#include <array>
#include <exception>
#include <limits>
#include <span>
#include <string_view>

#include <mpi.h>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/core/distributed/process_group.hpp>

namespace switchyard {

/// Bytes that one rank has handed to other ranks.
struct Traffic {
  Index summed = 0;  ///< The size of its sums. A ring sends about twice that.
  Index sent = 0;    ///< All-to-all rows that left it.
};

class MpiGroup final : public ProcessGroup {
 public:
  /// Of the ranks of `parent` that pass the same `colour`, in their order there. All of them must call it.
  MpiGroup(MPI_Comm parent, Index colour) {
    check(MPI_Comm_split(parent, as_int(colour), 0, &comm_), "MPI_Comm_split");
    check(MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
    check(MPI_Comm_size(comm_, &size_), "MPI_Comm_size");
    check(MPI_Comm_rank(comm_, &rank_), "MPI_Comm_rank");
  }
  MpiGroup(const MpiGroup&) = delete;
  MpiGroup& operator=(const MpiGroup&) = delete;
  /// Freeing is collective, and a rank that is leaving with an error would wait in vain for the others.
  ~MpiGroup() override {
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (finalized == 0 && std::uncaught_exceptions() == 0) MPI_Comm_free(&comm_);
  }

  [[nodiscard]] Index size() const override { return size_; }
  [[nodiscard]] Index rank() const override { return rank_; }
  [[nodiscard]] const Traffic& traffic() const { return traffic_; }

  void sum(std::span<float> values) override { all_reduce(values, MPI_FLOAT); }
  void sum(std::span<double> values) override { all_reduce(values, MPI_DOUBLE); }
  void sum(std::span<Index> values) override { all_reduce(values, MPI_INT64_T); }

  void sum_before(std::span<Index> values) override {
    if (size_ > 1) {
      check(MPI_Exscan(MPI_IN_PLACE, values.data(), as_int(std::ssize(values)), MPI_INT64_T, MPI_SUM, comm_),
            "MPI_Exscan");
    }
    if (rank_ == 0) std::ranges::fill(values, 0);  // MPI leaves the first rank's undefined
  }

  /// MPI counts in int, so the unit is a row: a message may pass 2 GiB, but not 2³¹ rows.
  void all_to_all(const std::byte* sent, std::span<const Index> sent_rows, std::byte* received,
                  std::span<const Index> received_rows, Index row_bytes) override {
    out_.describe(sent_rows);
    in_.describe(received_rows);
    MPI_Datatype row{};
    check(MPI_Type_contiguous(as_int(row_bytes), MPI_BYTE, &row), "MPI_Type_contiguous");
    check(MPI_Type_commit(&row), "MPI_Type_commit");
    const int result = MPI_Alltoallv(sent, out_.counts.data(), out_.starts.data(), row, received,
                                     in_.counts.data(), in_.starts.data(), row, comm_);
    MPI_Type_free(&row);
    check(result, "MPI_Alltoallv");
    traffic_.sent += (Index{out_.starts.back()} + out_.counts.back() - out_.counts[rank_]) * row_bytes;
  }

 private:
  static_assert(sizeof(Index) == sizeof(std::int64_t));

  struct Runs {
    List<int> counts;
    List<int> starts;

    void describe(std::span<const Index> rows) {
      counts.clear();
      starts.clear();
      Index start = 0;
      for (const Index count : rows) {
        counts.push_back(as_int(count));
        starts.push_back(as_int(start));
        start += count;
      }
    }
  };

  static int as_int(Index count) {
    require(count <= std::numeric_limits<int>::max(), "MPI", "a count of ", count,
            " does not fit in MPI's int: use a smaller batch");
    return static_cast<int>(count);
  }

  static void check(int result, std::string_view call) {
    if (result == MPI_SUCCESS) return;
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    MPI_Error_string(result, text.data(), &length);
    fail(call, text.data());
  }

  /// In pieces, which keeps each count within an int and MPI's own buffers small.
  template <class Number>
  void all_reduce(std::span<Number> values, MPI_Datatype type) {
    if (size_ == 1) return;
    constexpr std::size_t most = std::size_t{1} << 22;
    traffic_.summed += static_cast<Index>(values.size_bytes());
    for (std::size_t done = 0; done < values.size(); done += most) {
      const auto count = static_cast<int>(std::min(most, values.size() - done));
      check(MPI_Allreduce(MPI_IN_PLACE, values.data() + done, count, type, MPI_SUM, comm_), "MPI_Allreduce");
    }
  }

  MPI_Comm comm_ = MPI_COMM_NULL;
  int size_ = 1;
  int rank_ = 0;
  Runs out_;
  Runs in_;
  Traffic traffic_;
};

}  // namespace switchyard
