#include "ops/gpu_search.h"

#include <dlfcn.h>
#include <fcntl.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "base/strings.h"
#include "ops/backend.h"

namespace shakedown {
namespace {

// CUDA reads the list up to its first entry that is neither an index nor a UUID, such as -1.
bool HidesAllGpus(const char* visible_devices) {
  if (visible_devices == nullptr) return false;
  const Strings entries = Split(visible_devices, ',');
  if (entries.empty()) return true;
  const std::string& first = entries.front();
  return std::isdigit(static_cast<unsigned char>(first[0])) == 0 && !first.starts_with("GPU-") &&
         !first.starts_with("MIG-");
}

// It asks the driver directly, as the CUDA module or runtime may be what is broken.
bool HostHasGpu() {
  // Values of CUresult.
  constexpr int kStubLibrary = 34;
  constexpr int kNoDevice = 100;
  void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (driver == nullptr) return HasGpuDeviceFile();
  const auto initialize = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
  const int status = initialize == nullptr ? -1 : initialize(0);
  return status == kStubLibrary ? HasGpuDeviceFile() : status != kNoDevice;
}

}  // namespace

GpuSearch GpuSearch::Run() {
  if (const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES"); HidesAllGpus(visible))
    return {.why_none = fmt::format("CUDA_VISIBLE_DEVICES='{}' hides every GPU", visible)};
  try {
    GpuSearch search{.gpus = ListGpus()};
    if (search.gpus.empty()) search.why_none = "the CUDA driver shows no GPU";
    return search;
  } catch (const Error& error) {
    if (!HostHasGpu()) return {.why_none = error.what()};
    Fail(ErrorType::kUnavailable,
         "this host has a GPU that cannot be used: {}; fix that, or give --device cpu",
         error.what());
  }
}

bool HasGpuDeviceFile(const fs::path& folder) {
  constexpr std::string_view kPrefix = "nvidia";
  std::error_code unreadable;
  return std::ranges::any_of(fs::directory_iterator(folder, unreadable), [&](const auto& entry) {
    const std::string name = entry.path().filename();
    // Slurm leaves the files of other jobs' GPUs in place, and denies access to them.
    return name.starts_with(kPrefix) && ParseInt(name.substr(kPrefix.size())) >= 0 &&
           Descriptor(open(entry.path().c_str(), O_RDONLY | O_CLOEXEC)).number() >= 0;
  });
}

}  // namespace shakedown
