// Data, expert and model parallelism over MPI. A Context made with this team runs the ordinary layer, model
// and trainer on this rank's share.
#pragma once

#include <limits>
#include <span>

#include <sys/stat.h>

#include <switchyard/core/context.hpp>
#include <switchyard/core/distributed/parallel_layout.hpp>
#include <switchyard/parallel/mpi_group.hpp>

namespace switchyard {

struct Parallelism {
  Index expert = 1;
  Index model = 1;
};

/// Every rank of the communicator makes one. MPI is called from the context's calling thread only, so
/// MPI_THREAD_FUNNELED is enough. An error may be thrown on one rank alone, while the others wait for it:
/// report it, and call MPI_Abort.
class MpiTeam {
 public:
  explicit MpiTeam(MPI_Comm communicator, const Parallelism& split = {})
      : all_(communicator, 0),
        layout_(ParallelLayout::of(all_.size(), split.expert, split.model)),
        // A group's members agree on the places that it does not span.
        batch_(communicator, layout_.model_place(rank())),
        experts_(communicator, layout_.data_place(rank()) * layout_.model + layout_.model_place(rank())),
        replicas_(communicator, layout_.expert_place(rank()) * layout_.model + layout_.model_place(rank())),
        model_(communicator, layout_.sequences(rank()).index),
        threads_(fair_threads(communicator)) {}

  [[nodiscard]] Index rank() const { return all_.rank(); }
  [[nodiscard]] const ParallelLayout& layout() const { return layout_; }

  /// For a Context, which the team must outlive. The ranks on one machine share out its processors.
  [[nodiscard]] ContextOptions context_options() {
    return {.threads = threads_, .team = {&batch_, &experts_, &replicas_, &model_, &all_}};
  }

  /// Since the team was made.
  [[nodiscard]] Traffic traffic() const {
    Traffic total;
    for (const MpiGroup* group : {&all_, &batch_, &experts_, &replicas_, &model_}) {
      total.summed += group->traffic().summed;
      total.sent += group->traffic().sent;
    }
    return total;
  }

 private:
  /// Each processor is divided among the ranks of this machine whose affinity masks have it, and a control
  /// group's quota among the ranks in that group.
  static Index fair_threads(MPI_Comm communicator) {
    MPI_Comm machine = MPI_COMM_NULL;
    MPI_Comm_split_type(communicator, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    const List<Index> own = detail::allowed_processors();
    const detail::GroupLimit& quota = detail::processor_quota();
    struct stat folder{};  // its inode tells groups apart, where containers see them under one name
    ::stat(quota.folder.c_str(), &folder);
    MpiGroup neighbours(machine, 0);
    const MpiGroup sharing_quota(machine,
                                 static_cast<Index>(folder.st_ino % std::numeric_limits<int>::max()));
    MPI_Comm_free(&machine);

    List<Index> users(neighbours.total(own.empty() ? 0 : own.back() + 1));
    for (const Index processor : own) users[processor] = 1;
    neighbours.sum(std::span<Index>(users));
    double share = 0;
    for (const Index processor : own) share += 1 / static_cast<double>(users[processor]);
    return detail::threads_for(share, quota.amount / static_cast<double>(sharing_quota.size()));
  }

  MpiGroup all_;
  ParallelLayout layout_;
  MpiGroup batch_;
  MpiGroup experts_;
  MpiGroup replicas_;
  MpiGroup model_;
  Index threads_;
};

}  // namespace switchyard
