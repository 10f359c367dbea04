#include "tuner/trial/rank_hardware.h"

#include <algorithm>

#include "comm/lone_group.h"
#include "graph/strings.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/parallel.h"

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
bool TakesCuda(const WorkerJob& job, const RankLog& log) {
  if (job.settings.device != "auto") return job.settings.device == "cuda";
  try {
    return !ListGpus().empty();
  } catch (const Error& error) {
    if (job.context.device == "cuda") {
      Fail(error.type(),
           "the trial was made for a GPU, but {}; --device cpu runs it on the CPU all the same",
           error.what());
    }
    log.Line(fmt::format("not using CUDA: {}", error.what()));
    return false;
  }
}

int RanksOf(const WorkerJob& job) { return job.settings.RunningRanks(job.local_ranks); }

bool HasCoresFor(const WorkerJob& job, int more_threads) {
  return RanksOf(job) * (ThreadCount() + more_threads) <= AvailableCores();
}

Overlapping OverlappingOf(const WorkerJob& job) {
  const std::string& wish = job.settings.overlap;
  if (wish == "late") return Overlapping::kLate;
  return wish == "on" || (wish == "auto" && HasCoresFor(job, 1)) ? Overlapping::kOn
                                                                 : Overlapping::kOff;
}

}  // namespace

Backend OpenBackend(const WorkerJob& job, const RankLog& log) {
  SetThreadCount(job.settings.ThreadsPerRank(job.local_ranks));
  return TakesCuda(job, log) ? CudaBackend(GpuOptionsOf(job))
                             : CpuBackend(RanksOf(job), OverlappingOf(job));
}

void RequireRoom(const MemoryBreakdown& memory, const Device& device, const WorkerJob& job) {
  const RunSettings& settings = job.settings;
  const auto refuse = [&](const char* bound, int64_t bytes, bool shared) {
    Fail(ErrorType::kResourceExhausted, "the trial needs {}{}, but {} {}{}", Describe(memory),
         settings.check_numerics ? " under --check_numerics" : "", bound, FormatBytes(bytes),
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

JoinedGroups JoinPeers(const WorkerJob& job, const Backend& backend, Store& store,
                       const Strings& hosts) {
  const TrialContext& context = job.context;
  if (job.settings.only_rank < 0) {
    const bool spins = HasCoresFor(job, backend.device->overlapping() == Overlapping::kOn ? 1 : 0);
    return JoinGroups(context.groups, context.rank, context.world_size, store, spins,
                      backend.transport, hosts);
  }
  JoinedGroups alone = JoinGroups({}, 0, 1, store, false);
  for (const auto& [ring, members] : context.groups) {
    const auto own = std::ranges::find(members, context.rank);
    if (own == members.end()) continue;
    alone.by_ring[ring] = MakeLoneGroup(static_cast<int>(own - members.begin()),
                                        static_cast<int>(members.size()), *backend.device);
  }
  return alone;
}

}  // namespace shakedown
