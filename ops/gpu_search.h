// Finds the GPUs that `--device auto` uses. It tells a host that has no GPU, where the CPU is the
// right choice, from a host whose GPU cannot be used, which is an error.

#pragma once

#include <string>
#include <vector>

#include "base/files.h"

namespace shakedown {

struct GpuSearch {
  // A line for each visible GPU.
  std::vector<std::string> gpus;
  // Why there is none, as in "there is no CUDA driver".
  std::string why_none;

  // Finds none on a host that has no GPU or hides them all. Throws UnavailableError if a GPU is
  // there and cannot be used, since the CPU would then be a slow surprise.
  static GpuSearch Run();
};

// Whether a GPU's device file in the folder can be opened. It needs no CUDA library.
bool HasGpuDeviceFile(const fs::path& folder = "/dev");

}  // namespace shakedown
