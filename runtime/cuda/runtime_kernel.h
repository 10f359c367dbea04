// Compiles and launches kernels whose source is written at run time. NVRTC compiles each source
// once for each architecture, and the machine code is cached on disk for later trials.

#pragma once

#include <string>
#include <vector>

#include "runtime/device.h"

namespace shakedown::cuda {

class Gpu;

// The `extern "C"` function that a source defines. Its one parameter is a struct of 64-bit words.
constexpr const char* kRuntimeKernelName = "FusedLoop";

struct KernelSource {
  std::string text;
  std::vector<int64_t> arguments;
  int64_t blocks = 1;
  int64_t threads = 1;
};

// The machine code for an architecture, such as 90 for Hopper. It needs no GPU.
std::string CompileKernel(const std::string& text, int sm_version);

Launch BindRuntimeKernel(Gpu& gpu, KernelSource kernel);

// The version of the library that is loaded, such as "13.0".
std::string NvrtcVersion();

}  // namespace shakedown::cuda
