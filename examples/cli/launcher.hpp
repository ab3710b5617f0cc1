// What the environment says of the program that started this one: mpirun, srun or a shell.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <optional>

#include <switchyard/core/basics/size.hpp>

namespace cli::launcher {

inline std::optional<switchyard::Index> number(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? std::nullopt : std::optional(std::strtol(value, nullptr, 10));
}

/// Whether Open MPI, MPICH or Slurm has prepared this process to join others.
inline bool offers_mpi() {
  return number("OMPI_COMM_WORLD_SIZE") || number("PMI_RANK") || number("PMI_ID") || number("PMIX_RANK");
}

/// How many copies of this command were started.
inline switchyard::Index processes() {
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const auto count = number(variable)) return *count;
  }
  // A batch script runs once, however many tasks its job has asked for.
  const switchyard::Index task = number("SLURM_PROCID").value_or(-1);
  const bool is_batch_script = task == 0 && number("SLURM_JOB_ID") && !number("SLURM_STEP_ID");
  return task < 0 || is_batch_script ? 1 : std::max(task + 1, number("SLURM_NTASKS").value_or(1));
}

inline constexpr const char* if_meant_apart =
    ". If each Slurm task is meant as a job of its own, set SLURM_STEP_NUM_TASKS=1 in it";

/// For a command that cannot share its work.
inline void require_one_process(const char* command) {
  switchyard::require(processes() <= 1, command, "it runs in one process, and mpirun or Slurm started ",
                      processes(), ", each of which would do all the work",
                      number("OMPI_COMM_WORLD_SIZE") ? "" : if_meant_apart);
}

}  // namespace cli::launcher
