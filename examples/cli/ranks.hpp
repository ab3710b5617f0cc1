// This process's place among the ranks that mpirun started. Alone, it never starts MPI.
#pragma once

#include <optional>

#include <switchyard/core/context.hpp>
#include <switchyard/core/distributed/parallel_layout.hpp>

#ifdef SWITCHYARD_WITH_MPI
#include <switchyard/parallel/mpi_team.hpp>
#endif

#include "launcher.hpp"

namespace cli {

class Ranks {
 public:
  Ranks(switchyard::Index expert_parallel, switchyard::Index model_parallel) {
    if (!launcher::offers_mpi()) {
      switchyard::require(launcher::processes() <= 1, "Slurm", "it started ", launcher::processes(),
                          " tasks without MPI, and each would train alone: use mpirun, or srun --mpi=pmix",
                          launcher::if_meant_apart);
      switchyard::require(expert_parallel * model_parallel <= 1, "parallel layout",
                          "start the command with mpirun -n ", expert_parallel * model_parallel,
                          ", or a multiple of that");
      switchyard::ParallelLayout::of(1, expert_parallel, model_parallel);  // refuses numbers below 1
      return;
    }
#ifdef SWITCHYARD_WITH_MPI
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    switchyard::require(provided >= MPI_THREAD_FUNNELED, "MPI",
                        "this library does not allow a program to have threads");
    require_one_job();
    team_.emplace(MPI_COMM_WORLD, switchyard::Parallelism{expert_parallel, model_parallel});
    options_ = team_->context_options();
    rank_ = team_->rank();
#else
    switchyard::fail("mpirun", "this switchyard was built without MPI");
#endif
  }

  [[nodiscard]] const switchyard::ContextOptions& context_options() const { return options_; }
  /// The one that prints.
  [[nodiscard]] bool is_first() const { return rank_ == 0; }

#ifdef SWITCHYARD_WITH_MPI
  static void finish() {
    if (is_running()) MPI_Finalize();
  }
  /// Ends the other ranks too, which would otherwise wait for this one for ever.
  static void abort() {
    if (is_running()) MPI_Abort(MPI_COMM_WORLD, 1);
  }
#else
  static void finish() {}
  static void abort() {}
#endif

 private:
#ifdef SWITCHYARD_WITH_MPI
  /// Under the launcher of another MPI, each process would take itself for the whole job.
  static void require_one_job() {
    int size = 0;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    switchyard::require(
        size > 1 || launcher::processes() <= 1, "MPI", "the launcher started ", launcher::processes(),
        " ranks, and this one finds no others: use the mpirun of the MPI that switchyard was built with");
  }

  static bool is_running() {
    int initialized = 0;
    MPI_Initialized(&initialized);
    return initialized != 0;
  }

  std::optional<switchyard::MpiTeam> team_;
#endif
  switchyard::ContextOptions options_;
  switchyard::Index rank_ = 0;
};

}  // namespace cli
