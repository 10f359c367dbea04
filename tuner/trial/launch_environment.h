// Reads this process's rank, world size and local rank from the environment variables of the
// launcher that started it. Find returns nothing outside a launcher, and otherwise a rank that is
// below the world size. The launcher may belong to some other job, so callers must compare its size
// with the trial's.

#pragma once

#include <optional>
#include <string>

namespace shakedown {

struct LaunchEnvironment {
  // Such as "Slurm".
  std::string launcher;
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  // The processes on this host; all of them where the launcher does not say.
  int local_size = 1;
  // The same for all processes of one launch. Empty if the launcher gives the job no name.
  std::string job;
  // Of the launcher's own rendezvous, as HOST:PORT, if it has one.
  std::string address;

  // The innermost launcher: Paddle's, torchrun, Open MPI's, MPICH's or Slurm's.
  static std::optional<LaunchEnvironment> Find();
  // So that the processes that this one starts do not take its rank for theirs.
  static void Forget();

  // The local rank, unless the launcher has left each process one GPU.
  int DeviceId() const;
};

}  // namespace shakedown
