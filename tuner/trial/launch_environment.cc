#include "tuner/trial/launch_environment.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/files.h"
#include "base/strings.h"

namespace shakedown {
namespace {

// The names of a launcher's variables.
struct LauncherVariables {
  const char* launcher;
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
  std::array<const char*, 2> job;
};

constexpr std::array<LauncherVariables, 5> kLaunchers = {{
    {"Paddle's launcher",
     "PADDLE_TRAINER_ID",
     "PADDLE_TRAINERS_NUM",
     "PADDLE_LOCAL_RANK",
     "PADDLE_LOCAL_SIZE",
     {"PADDLE_TRAINER_ENDPOINTS", "PADDLE_MASTER"}},
    {"torchrun",
     "RANK",
     "WORLD_SIZE",
     "LOCAL_RANK",
     "LOCAL_WORLD_SIZE",
     {"TORCHELASTIC_RUN_ID", "MASTER_PORT"}},
    {"Open MPI",
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}},
    {"MPICH", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", {"", ""}},
    {"Slurm",
     "SLURM_PROCID",
     "SLURM_NTASKS",
     "SLURM_LOCALID",
     "SLURM_STEP_TASKS_PER_NODE",
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
}};

std::string Text(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::optional<int> Count(const std::string& text) {
  const std::optional<int64_t> number = ParseInt(text);
  return number >= 0 && number <= INT32_MAX ? std::optional<int>(*number) : std::nullopt;
}

// Slurm lists every node's, as in "2(x3),1". The others give one number.
std::optional<int> ProcessesOnHost(const std::string& list) {
  int64_t node = Count(Text("SLURM_NODEID")).value_or(0);
  if (const std::optional<int> plain = Count(list)) return plain;
  for (const std::string& item : Split(list, ',')) {
    const size_t times = item.find("(x");
    node -= times == std::string::npos
                ? 1
                : Count(item.substr(times + 2, item.size() - times - 3)).value_or(1);
    if (node < 0) return Count(item.substr(0, times));
  }
  return std::nullopt;
}

// A batch script and an interactive shell have a task's variables, but what is started in them is
// not a rank.
bool IsInSlurmsShell() {
  if (Text("SLURM_JOB_ID").empty()) return false;
  // The steps of batch scripts and of salloc's shell have no id, or one above 2^31.
  if (!Count(Text("SLURM_STEP_ID"))) return true;
  // That leaves `srun --pty bash`. The tasks of an srun typed there inherit SLURM_PTY_PORT, but not
  // the terminal.
  const std::optional<int> task = Count(Text("SLURM_TASK_PID"));
  if (Text("SLURM_PTY_PORT").empty() || task == getpid()) return false;
  return !task || Descriptor(open("/dev/tty", O_RDONLY | O_CLOEXEC)).number() >= 0;
}

// Whether the variables describe another process, or were set by another launcher.
bool BelongToAnother(const LauncherVariables& names) {
  const std::string_view launcher = names.launcher;
  if (launcher == "Slurm") return IsInSlurmsShell();
  // `srun --mpi=pmi2` sets MPICH's rank and size too, and Slurm's own variables say more.
  return launcher == "MPICH" && Text(names.local_rank).empty() &&
         Text(names.rank) == Text("SLURM_PROCID") && Text(names.size) == Text("SLURM_NTASKS");
}

std::string JobOf(const LauncherVariables& names) {
  const std::string job = Text(names.job[0]) + " " + Text(names.job[1]);
  return job == " " ? "" : job;
}

std::string LaunchersAddress() {
  if (!Text("PADDLE_MASTER").empty()) return Text("PADDLE_MASTER");
  if (Text("MASTER_ADDR").empty() || Text("MASTER_PORT").empty()) return "";
  return Text("MASTER_ADDR") + ":" + Text("MASTER_PORT");
}

}  // namespace

std::optional<LaunchEnvironment> LaunchEnvironment::Find() {
  for (const LauncherVariables& names : kLaunchers) {
    const std::optional<int> rank = Count(Text(names.rank));
    const std::optional<int> size = Count(Text(names.size));
    if (!rank || !size || *rank >= *size || BelongToAnother(names)) continue;
    return {{.launcher = names.launcher,
             .rank = *rank,
             .size = *size,
             .local_rank = Count(Text(names.local_rank)).value_or(*rank),
             .local_size =
                 std::clamp(ProcessesOnHost(Text(names.local_size)).value_or(*size), 1, *size),
             .job = JobOf(names),
             .address = LaunchersAddress()}};
  }
  return std::nullopt;
}

void LaunchEnvironment::Forget() {
  for (const LauncherVariables& names : kLaunchers) unsetenv(names.rank);
}

int LaunchEnvironment::DeviceId() const {
  return Split(Text("CUDA_VISIBLE_DEVICES"), ',').size() == 1 ? 0 : local_rank;
}

}  // namespace shakedown
