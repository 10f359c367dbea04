#include "tuner/cost/machine.h"

#include <algorithm>
#include <csignal>
#include <fstream>

#include "base/clock.h"
#include "base/json.h"
#include "base/process.h"
#include "ops/backend.h"
#include "ops/gpu_search.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/host_limits.h"
#include "runtime/parallel.h"
#include "tuner/cost/calibration.h"
#include "tuner/format/run_flags.h"
#include "tuner/launch/launcher.h"
#include "tuner/trial/core_share.h"
#include "tuner/trial/launch_environment.h"

namespace shakedown {
namespace {

constexpr int kUsualCpuRanks = 2;

Machine ProbeGpus(int count, std::optional<int> ranks) {
  Machine machine{.ranks = ranks.value_or(count)};
  if (machine.ranks > count) {
    Fail(ErrorType::kUnavailable, "{} devices are asked for, and this host shows {} GPU(s)",
         machine.ranks, count);
  }
  int64_t free = INT64_MAX;
  std::string name;
  for (int id = 0; id < machine.ranks; ++id) {
    const Backend gpu = CudaBackend({.device_id = id});
    free = std::min(free, gpu.device->FreeBytes());
    name = gpu.device->Description();
  }
  // Only the order of the candidates rests on the rates, so the nearest built-in GPU will do.
  machine.hardware = NearestBuiltInGpu(name);
  machine.hardware.name = name;
  machine.hardware.memory_bytes = UsableGpuBytes(free);
  return machine;
}

std::optional<Hardware> EarlierRates(const fs::path& earlier, const Hardware& like) {
  try {
    Hardware known = Hardware::Parse(ReadFile(earlier));
    if (known.name == like.name && known.threads == like.threads &&
        known.devices_per_node == like.devices_per_node)
      return known;
  } catch (const Error&) {
    // There is none, or it is damaged.
  }
  return std::nullopt;
}

Hardware CalibratedCpu(int ranks, int threads, const fs::path& earlier) {
  // The description names the instruction set, so that must be settled first.
  FollowOneDnnsInstructionSet();
  const std::optional<Hardware> known = EarlierRates(
      earlier, {.name = CpuDevice().Description(), .devices_per_node = ranks, .threads = threads});
  return known ? *known : CalibrateCpu(ranks, threads);
}

// `share` is each rank's cores, if a launcher has divided them.
Machine ProbeCpu(const RunSettings& settings, int ranks, std::optional<double> share,
                 const fs::path& earlier) {
  // A rank's code, stacks and batches are outside its arena.
  constexpr int64_t kProcessBytes = 64 << 20;
  const double cores = share.value_or(static_cast<double>(AvailableCores()) / ranks);
  const int threads =
      settings.threads > 0 ? static_cast<int>(settings.threads) : DefaultThreadCount(cores);
  Machine machine{CalibratedCpu(ranks, threads, earlier), ranks};
  Hardware& hardware = machine.hardware;
  hardware.memory_bytes =
      std::max<int64_t>((CpuDevice(ranks).FreeBytes() - kProcessBytes) / 10 * 9, 1);
  hardware.ranks_per_core = std::max(1.0, threads / cores);
  hardware.overlaps = threads + 1 <= cores + 1e-6;
  return machine;
}

int CountGpus(const RunSettings& settings) {
  if (settings.device == "cpu") return 0;
  const GpuSearch search = GpuSearch::Run();
  if (search.gpus.empty() && settings.device == "cuda")
    Fail(ErrorType::kUnavailable, "--device is cuda, but {}", search.why_none);
  return static_cast<int>(search.gpus.size());
}

// So that this process keeps neither a GPU's context nor a pool of threads, and outlives a driver
// that hangs.
Json InChild(const RunSettings& settings, const std::function<Json()>& work) {
  const ScratchFolder folder;
  const fs::path file = folder.path() / "answer";
  const SignalGate gate;
  ChildProcess child(gate, SIGKILL, [&] {
    Json answer;
    try {
      answer = {{"value", work()}};
    } catch (...) {
      answer = {{"type", Name(CurrentError().type())}, {"message", CurrentError().what()}};
    }
    WriteFileAtomically(file, JsonLine(answer));
    return 0;
  });
  constexpr double kPollSeconds = 0.1;
  for (double waited = 0; !child.Poll();) {
    if (waited > settings.timeout) {
      Fail(ErrorType::kExecutionTimeout,
           "looking at this host's devices did not end within {:g} s (--timeout){}",
           settings.timeout,
           settings.device == "cpu" ? ""
                                    : "; if nvidia-smi hangs too, the GPU or its driver is stuck");
    }
    const double polled_at = Now();
    if (const int signal = gate.Wait(kPollSeconds))
      Fail(ErrorType::kFatal, "stopped by {}", DescribeSignal(signal));
    // A much longer wait means that the whole job was suspended, which is no stall.
    waited += std::min(Now() - polled_at, 2 * kPollSeconds);
  }
  if (child.Poll()->RanOutOfMemory()) throw std::bad_alloc();
  if (!fs::exists(file))
    Fail(ErrorType::kFatal, "the process that looks at the devices {}", child.Poll()->Describe());
  const Json answer = Json::parse(ReadFile(file));
  if (answer.contains("value")) return answer["value"];
  throw Error(ErrorTypeNamed(answer["type"].get<std::string>()).value(), answer["message"]);
}

int CountGpusInChild(const RunSettings& settings) {
  return InChild(settings, [&]() -> Json { return CountGpus(settings); });
}

Machine ProbeHere(const RunSettings& settings, std::optional<int> ranks,
                  std::optional<double> share, const fs::path& earlier) {
  // Measuring the CPU bounds its own time, which a short --timeout must not cut.
  RunSettings probing = settings;
  if (settings.device == "cpu" || (settings.device == "auto" && CountGpusInChild(settings) == 0)) {
    probing.device = "cpu";
    probing.timeout = std::max(settings.timeout, RunSettings().timeout);
  }
  const Json answer = InChild(probing, [&]() -> Json {
    const int gpus = CountGpus(probing);
    const Machine found = gpus > 0
                              ? ProbeGpus(gpus, ranks)
                              : ProbeCpu(settings, ranks.value_or(kUsualCpuRanks), share, earlier);
    return {{"hardware", ToJson(found.hardware)}, {"ranks", found.ranks}};
  });
  Machine machine{Hardware::Parse(answer["hardware"].get<std::string>()), answer["ranks"]};
  int64_t& memory = machine.hardware.memory_bytes;
  if (settings.memory_limit > 0) memory = std::min(memory, settings.memory_limit);
  return machine;
}

// Rank 0's host gives the rates, and the fullest host the memory.
Machine ProbeLaunched(const RunSettings& settings, std::optional<int> ranks,
                      const fs::path& earlier) {
  const auto counts_ranks = [](const auto& word) {
    return word.find("{ranks}") != std::string::npos;
  };
  Require(ranks || std::ranges::none_of(settings.launcher, counts_ranks),
          "a --launcher with {{ranks}} needs --devices");
  const ScratchFolder folder = ScratchForRanks(settings);
  Strings words = ToArguments(RunSettings{.device = settings.device,
                                          .memory_limit = settings.memory_limit,
                                          .threads = settings.threads,
                                          .timeout = settings.timeout});
  words.insert(words.begin(), {TrialProgram(), "--probe=" + folder.path().string()});
  const double end = Now() + settings.SetupTimeout();
  Watch watch{.should_stop = [&] { return Now() > end; }};
  RunThroughLauncher(settings, words, ranks.value_or(1), folder.path() / "0.json", watch);
  if (watch.signal != 0) Fail(ErrorType::kFatal, "stopped by {}", DescribeSignal(watch.signal));

  const Json first = Json::parse(ReadFile(folder.path() / "0.json"));
  Machine machine{Hardware::Parse(first["hardware"].get<std::string>()),
                  ranks.value_or(first["ranks"])};
  Require(machine.ranks <= first["ranks"], "{} devices are asked for, and the launcher starts {}",
          machine.ranks, JsonLine(first["ranks"]));
  Hardware& hardware = machine.hardware;
  int64_t memory = hardware.memory_bytes;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder.path())) {
    if (entry.path().extension() != ".json") continue;
    const std::string other = Json::parse(ReadFile(entry.path()))["hardware"];
    memory = std::min(memory, Hardware::Parse(other).memory_bytes);
  }
  if (const std::optional<Hardware> known = EarlierRates(earlier, hardware)) hardware = *known;
  hardware.memory_bytes = memory;
  return machine;
}

}  // namespace

void DescribeLaunchedHost(const RunSettings& settings, const fs::path& folder) {
  // 10 Gbit/s Ethernet. Only the order in which candidates are tried rests on it.
  constexpr Hardware::Link kUsualNetwork{5e-5, 1e9};
  const LaunchEnvironment launch = LaunchEnvironment::Find().value_or(LaunchEnvironment());
  FolderStore store(folder);
  const double cores = AgreeOnCoreShare(store, launch.rank, launch.size);
  if (launch.local_rank != 0) return;
  // The launcher may show each process only its own GPU.
  const int gpus = CountGpusInChild(settings);
  Hardware hardware = ProbeHere(settings, gpus == 1 ? 1 : launch.local_size, cores, {}).hardware;
  hardware.devices_per_node = launch.local_size;
  if (gpus == 0) hardware.between_nodes = kUsualNetwork;
  WriteFileAtomically(folder / fmt::format("{}.json", launch.rank),
                      JsonLine(Json{{"ranks", launch.size}, {"hardware", ToJson(hardware)}}));
}

Machine Machine::Probe(const RunSettings& settings, std::optional<int> ranks,
                       const fs::path& earlier) {
  return settings.launcher.empty() ? ProbeHere(settings, ranks, std::nullopt, earlier)
                                   : ProbeLaunched(settings, ranks, earlier);
}

StolenTime::Ticks StolenTime::Read() {
  std::ifstream counters("/proc/stat");
  std::string name;
  std::array<double, 8> ticks{};
  counters >> name;
  for (double& count : ticks) counters >> count;
  const auto [user, nice, system, idle, waiting, interrupts, soft_interrupts, stolen] = ticks;
  return {user + nice + system + stolen, stolen};
}

double StolenTime::Share() const {
  const Ticks now = Read();
  return (now.stolen - start_.stolen) / std::max(now.busy - start_.busy, 1.0);
}

MemoryBudget BudgetHere(const Strategy& strategy, const RunSettings& settings) {
  if (strategy.recompute.kind != Recomputation::Kind::kAuto) return {};
  return BudgetOn(Machine::Probe(settings, strategy.ranks()).hardware, settings);
}

int Machine::UsualRanks(const RunSettings& settings) {
  if (!settings.launcher.empty()) return Probe(settings, std::nullopt).ranks;
  const int gpus = CountGpusInChild(settings);
  return gpus > 0 ? gpus : kUsualCpuRanks;
}

}  // namespace shakedown
