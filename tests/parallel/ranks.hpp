// For tests that run under mpirun. They have only CHECKs: a rank that left a test early would keep the others
// waiting.
#pragma once

#include <array>
#include <filesystem>
#include <functional>

#include <switchyard/parallel/mpi_team.hpp>

#include "support/catch.hpp"
#include "support/temporary_folder.hpp"

namespace switchyard::test {

inline Index world_size() {
  static const struct Mpi {
    Mpi() { MPI_Init(nullptr, nullptr); }
    ~Mpi() { MPI_Finalize(); }
  } mpi;
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  return size;
}

struct Rank {
  explicit Rank(const Parallelism& split, MPI_Comm ranks = MPI_COMM_WORLD)
      : team(ranks, split), context(team.context_options()) {}
  [[nodiscard]] Partition partition() const { return team.layout().partition(team.rank()); }

  MpiTeam team;
  Context context;
};

/// Every layout that a model with 5 experts and 4 heads allows.
inline void for_each_layout(const std::function<void(Rank&)>& body) {
  for (Index expert = 1; expert <= 5; ++expert) {
    for (Index model = 1; model <= 4; ++model) {
      if (world_size() % (expert * model) != 0) continue;
      Rank rank({expert, model});
      INFO("rank " << rank.team.rank() << " of " << rank.team.layout().data << " data x " << expert
                   << " expert x " << model << " model");
      body(rank);
    }
  }
}

/// One folder for all ranks.
class SharedFolder {
 public:
  SharedFolder() {
    std::array<char, 4096> name{};
    own_.path().string().copy(name.data(), name.size() - 1);
    MPI_Bcast(name.data(), name.size(), MPI_CHAR, 0, MPI_COMM_WORLD);
    path_ = name.data();
  }
  ~SharedFolder() { MPI_Barrier(MPI_COMM_WORLD); }
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  TemporaryFolder own_;
  std::filesystem::path path_;
};

}  // namespace switchyard::test
