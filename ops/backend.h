// Opens a device together with its kernels and its transport. The CUDA code is a module that is
// loaded on first use, so callers of the CPU functions need no CUDA library.

#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "comm/group_map.h"
#include "runtime/gpu_options.h"
#include "runtime/kernel.h"

namespace shakedown {

struct Backend {
  std::unique_ptr<Device> device;
  KernelRegistry kernels;
  // Empty where the ranks share host memory.
  Transport transport;
};

// Names and versions.
using Libraries = std::vector<std::pair<std::string, std::string>>;

// The host's memory is divided among `local_ranks` processes.
Backend CpuBackend(int local_ranks = 1, Overlapping overlapping = Overlapping::kOff);
Libraries CpuLibraries();

// The next three functions load the driver and the CUDA module when first called. They throw
// UnavailableError, naming what is missing, unless there is a driver, the module, its libraries and
// a GPU.
Backend CudaBackend(const GpuOptions& options);
// A line for each visible GPU.
Strings ListGpus();
// This function needs a driver, but no GPU.
Libraries CudaLibraries();
// For planning. It needs the module and its libraries, but no driver.
KernelRegistry CudaKernels();

// What the module's one entry point, ShakedownCudaModule, returns.
struct CudaModule {
  // The two sides share C++ types, so they must come from one build.
  const char* version;
  Backend (*open)(const GpuOptions&);
  Strings (*list_gpus)();
  Libraries (*libraries)();
  KernelRegistry (*kernels)();
};

}  // namespace shakedown
