#include "runtime/host_limits.h"

#include <omp.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <future>
#include <map>
#include <optional>
#include <sstream>
#include <thread>

#include "base/error.h"
#include "base/strings.h"
#include "runtime/parallel.h"

namespace shakedown {
namespace {

bool Lists(const std::string& list, const std::string& name) {
  return std::ranges::count(Split(list, ','), name) > 0;
}

// This process's group in the v1 hierarchy of `controller`, or in the v2 one if that is empty.
std::optional<fs::path> OwnGroup(const fs::path& root, const std::string& controller) {
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (controller.empty() ? controllers.empty() : Lists(controllers, controller)) return path;
  }
  return std::nullopt;
}

// The folders of that group and of the visible groups above it.
std::vector<fs::path> GroupFolders(const fs::path& root, const std::string& controller) {
  const std::optional<fs::path> group = OwnGroup(root, controller);
  std::vector<fs::path> folders;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; group && std::getline(mounts, line);) {
    const size_t separator = line.find(" - cgroup");
    if (separator == std::string::npos) continue;
    std::string skipped;
    std::string top;
    std::string mount_point;
    std::string type;
    std::string options;
    std::istringstream(line) >> skipped >> skipped >> skipped >> top >> mount_point;
    std::istringstream(line.substr(separator)) >> skipped >> type >> skipped >> options;
    if (controller.empty() ? type != "cgroup2" : !Lists(options, controller)) continue;
    // A container mounts only its own part of the hierarchy, which starts at `top`.
    const fs::path below = group->lexically_relative(top);
    if (below.empty() || *below.begin() == "..") continue;
    folders.push_back(root / fs::path(mount_point).relative_path());
    for (const fs::path& part : below) {
      if (part != ".") folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

// Negative if the file is absent or says "max".
int64_t NumberIn(const fs::path& file) {
  int64_t number = 0;
  return std::ifstream(file) >> number ? number : -1;
}

void TakeMemoryLimit(const fs::path& folder, bool is_v1, CgroupLimits& limits) {
  // Without a limit, v1 shows the largest multiple of a page.
  constexpr int64_t kUnlimited = int64_t{1} << 62;
  int64_t limit = NumberIn(folder / (is_v1 ? "memory.limit_in_bytes" : "memory.max"));
  if (limit < 0) return;
  std::map<std::string, int64_t> statistics = {{"hierarchical_memory_limit", limit}};
  std::ifstream file(folder / "memory.stat");
  std::string name;
  for (int64_t value = 0; file >> name >> value;) statistics[name] = value;
  // This also covers the groups that a container cannot see.
  limit = std::min(limit, statistics["hierarchical_memory_limit"]);
  if (limit >= kUnlimited) return;
  const int64_t held = is_v1 ? statistics["total_rss"] + statistics["total_shmem"]
                             : statistics["anon"] + statistics["shmem"];
  limits.free_bytes = std::clamp<int64_t>(limit - held, 0, limits.free_bytes);
}

void TakeQuota(const fs::path& folder, bool is_v1, CgroupLimits& limits) {
  int64_t quota = 0;
  int64_t period = 0;
  if (is_v1) {
    quota = NumberIn(folder / "cpu.cfs_quota_us");
    period = NumberIn(folder / "cpu.cfs_period_us");
  } else {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  }
  if (quota <= 0 || period <= 0) return;
  const double cores = static_cast<double>(quota) / static_cast<double>(period);
  struct stat status {};
  if (cores >= limits.cores || stat(folder.c_str(), &status) != 0) return;
  limits.cores = cores;
  // Containers all call their own group "/".
  limits.quota_group = std::to_string(status.st_ino);
}

std::optional<int64_t> ProcBytes(const char* file, std::string_view key) {
  const std::string kilobytes = ProcField(file, key);
  return kilobytes.empty() ? std::nullopt : std::optional<int64_t>(std::stoll(kilobytes) * 1024);
}

int64_t FreeBytesWith(int64_t swap_bytes) {
  const std::optional<int64_t> available = ProcBytes("/proc/meminfo", "MemAvailable");
  return std::min(available ? *available + swap_bytes : INT64_MAX, CgroupLimits::Read().free_bytes);
}

}  // namespace

CgroupLimits CgroupLimits::Read(const fs::path& root) {
  CgroupLimits limits;
  for (const fs::path& folder : GroupFolders(root, "memory")) TakeMemoryLimit(folder, true, limits);
  for (const fs::path& folder : GroupFolders(root, "cpu")) TakeQuota(folder, true, limits);
  for (const fs::path& folder : GroupFolders(root, "")) {
    TakeMemoryLimit(folder, false, limits);
    TakeQuota(folder, false, limits);
  }
  return limits;
}

std::string ProcField(const fs::path& file, std::string_view key) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(key)) return Split(line, ':').back();
  }
  return "";
}

int64_t FreeHostBytes(int processes) {
  const int64_t share = FreeBytesWith(0) / processes;
  rlimit address_space{};
  if (getrlimit(RLIMIT_AS, &address_space) != 0 || address_space.rlim_cur > INT64_MAX) return share;
  const int64_t mapped = ProcBytes("/proc/self/status", "VmSize").value_or(0);
  return std::clamp<int64_t>(static_cast<int64_t>(address_space.rlim_cur) - mapped, 0, share);
}

int64_t BytesBeforeOomKill() {
  return FreeBytesWith(ProcBytes("/proc/meminfo", "SwapFree").value_or(0));
}

std::vector<int> AllowedCpus() {
  std::vector<int> cpus;
  // Under OMP_PROC_BIND or OMP_PLACES, OpenMP has narrowed this thread's mask to the first place.
  for (int place = 0; place < omp_get_num_places(); ++place) {
    const size_t before = cpus.size();
    cpus.resize(before + omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, cpus.data() + before);
  }
  if (!cpus.empty()) {
    std::ranges::sort(cpus);
    cpus.erase(std::unique(cpus.begin(), cpus.end()), cpus.end());
    return cpus;
  }
  constexpr int kMostCpus = 8192;
  std::vector<cpu_set_t> mask(kMostCpus / CPU_SETSIZE);
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(0, bytes, mask.data()) != 0)
    throw SystemError(errno, "cannot read the CPU affinity");
  for (int cpu = 0; cpu < kMostCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, bytes, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

int DefaultThreadCount(double cores) {
  constexpr int64_t kMostThreads = 1024;
  // A share that was summed from fractions may fall just short of a whole number.
  const int share = std::max(1, static_cast<int>(cores + 1e-6));
  // A list gives the threads of each level of nesting.
  const char* const variable = std::getenv("OMP_NUM_THREADS");
  const auto levels = Split(variable == nullptr ? "" : variable, ',');
  const int64_t asked = levels.empty() ? 0 : ParseInt(levels.front()).value_or(0);
  if (asked < 1) return share;
  return static_cast<int>(std::min(asked, cores + 1e-6 >= AvailableCores() ? kMostThreads : share));
}

void StartThreadPool() {
  try {
    std::vector<std::jthread> rehearsal;
    // It is destroyed first, which releases the threads.
    std::promise<void> end;
    const std::shared_future<void> ended = end.get_future();
    for (int i = 1; i < ThreadCount(); ++i) rehearsal.emplace_back([ended] { ended.wait(); });
  } catch (const std::system_error&) {
    Fail(ErrorType::kResourceExhausted,
         "the host has no memory or process ids left for {} threads; give a lower --threads",
         ThreadCount());
  }
  ParallelFor(ThreadCount(), 1, [](int64_t /*begin*/, int64_t /*end*/) {});
}

}  // namespace shakedown
