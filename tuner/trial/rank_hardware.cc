#include "tuner/trial/rank_hardware.h"

#include <algorithm>

#include "base/strings.h"
#include "comm/join/join_groups.h"
#include "comm/lone_group.h"
#include "ops/gpu_search.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/host_limits.h"
#include "runtime/parallel.h"
#include "tuner/trial/core_share.h"
#include "tuner/trial/launch_environment.h"

namespace shakedown {
namespace {

GpuOptions GpuOptionsOf(const WorkerJob& job) {
  const RunSettings& settings = job.settings;
  return {
      .device_id = job.device_id,
      .no_graph = settings.no_graph || settings.check_numerics,
      .single_stream = settings.single_stream,
      .tf32 = settings.tf32,
      .plain_kernels = settings.plain_kernels,
      // A little ahead of the supervisor's, so that NCCL is aborted before the worker is killed.
      .timeout = 0.9 * settings.timeout};
}

// Under `auto` every rank must decide alike, so it asks only whether there is any GPU.
bool TakesCuda(const WorkerJob& job, const Logger& log) {
  if (job.settings.device != "auto") return job.settings.device == "cuda";
  const GpuSearch search = GpuSearch::Run();
  if (!search.gpus.empty()) return true;
  if (job.context.device == "cuda") {
    Fail(ErrorType::kUnavailable,
         "the trial was made for a GPU, but {}; --device cpu runs it on the CPU all the same",
         search.why_none);
  }
  log.Info("not using CUDA: " + search.why_none);
  return false;
}

int RanksOf(const WorkerJob& job) { return job.settings.RunningRanks(job.local_ranks); }

// A share that was summed from fractions may fall just short of a whole number.
bool HasRoomFor(int more_threads, double cores) {
  return ThreadCount() + more_threads <= cores + 1e-6;
}

Overlapping OverlappingOf(const WorkerJob& job, double cores) {
  const std::string& requested = job.settings.overlap;
  if (requested == "late") return Overlapping::kLate;
  return requested == "on" || (requested == "auto" && HasRoomFor(1, cores)) ? Overlapping::kOn
                                                                            : Overlapping::kOff;
}

}  // namespace

double CoresOfRank(const WorkerJob& job, Heartbeat& heartbeat) {
  const int ranks = job.settings.RunningRanks(job.context.world_size);
  const std::optional<LaunchEnvironment> launch = LaunchEnvironment::Find();
  if (ranks == 1 || !launch || launch->size < ranks)
    return static_cast<double>(AvailableCores()) / RanksOf(job);
  heartbeat.Enter(Heartbeat::Phase::kGroups);
  const double cores = AgreeOnCoreShare(*job.open_store(), job.context.rank, ranks);
  heartbeat.Enter(Heartbeat::Phase::kLoading);
  return cores;
}

Backend OpenBackend(const WorkerJob& job, double cores, const Logger& log) {
  // A rank that runs alone keeps the threads, and so the workspace, that it has in a full run.
  const bool shares = job.settings.threads == 0 && job.settings.only_rank < 0;
  SetThreadCount(shares ? DefaultThreadCount(cores) : job.settings.ThreadsPerRank(job.local_ranks));
  log.Info(fmt::format("this rank's share of the host is {:.3g} core(s)", cores));
  if (TakesCuda(job, log)) return CudaBackend(GpuOptionsOf(job));
  StartThreadPool();
  return CpuBackend(RanksOf(job), OverlappingOf(job, cores));
}

void RequireRoom(const MemoryBreakdown& memory, const Device& device, const WorkerJob& job) {
  const RunSettings& settings = job.settings;
  const auto refuse = [&](const char* bound, int64_t bytes, bool shared) {
    Fail(ErrorType::kResourceExhausted,
         "the trial needs {}{}, but {} {}{}; `shakedown plan` finds the strategies that fit",
         Describe(memory), settings.check_numerics ? " under --check_numerics" : "", bound,
         FormatBytes(bytes),
         shared && RanksOf(job) > 1
             ? fmt::format(" for each of its {} ranks; --only_rank runs one alone", RanksOf(job))
             : "");
  };
  if (settings.memory_limit > 0 && memory.total > settings.memory_limit)
    refuse("--memory_limit is", settings.memory_limit, false);
  const bool is_host = device.Kind() == "cpu";
  if (const int64_t free = device.FreeBytes();
      memory.total + (is_host ? memory.on_host : 0) > free) {
    refuse("the device has room for", free, is_host);
  }
  if (is_host || memory.on_host == 0) return;
  if (const int64_t free = CpuDevice(RanksOf(job)).FreeBytes(); memory.on_host > free)
    refuse("the host has room for", free, true);
}

JoinedGroups JoinPeers(const WorkerJob& job, const Backend& backend, double cores, Store& store,
                       const Strings& hosts) {
  const TrialContext& context = job.context;
  if (job.settings.only_rank < 0) {
    const bool spins = HasRoomFor(backend.device->overlapping() == Overlapping::kOn ? 1 : 0, cores);
    return JoinGroups(context.groups, context.rank, context.world_size, store, spins,
                      backend.transport, hosts);
  }
  JoinedGroups alone = JoinGroups({}, 0, 1, store, false);
  for (const auto& [group_id, members] : context.groups) {
    const auto own = std::ranges::find(members, context.rank);
    if (own == members.end()) continue;
    alone.by_id[group_id] = MakeLoneGroup(static_cast<int>(own - members.begin()),
                                          static_cast<int>(members.size()), *backend.device);
  }
  return alone;
}

}  // namespace shakedown
