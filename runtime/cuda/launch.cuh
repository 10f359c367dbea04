// Launches our own CUDA kernels on the GPU's selected stream. A kernel is a trivially copyable
// struct of its arguments with a `__device__ void operator()() const`. Grids and blocks have one
// dimension, and blocks have kThreads threads unless the struct sets its own.

#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <type_traits>

#include "runtime/cuda/gpu.h"

namespace shakedown::cuda {

constexpr int kWarp = 32;
constexpr int kThreads = 256;
constexpr unsigned kWholeWarp = 0xFFFFFFFF;

template <typename Body>
constexpr int ThreadsOf() {
  if constexpr (requires { Body::kThreads; }) {
    return Body::kThreads;
  } else {
    return kThreads;
  }
}

// Without the second bound, ptxas spills registers to fit one more block on a multiprocessor.
template <typename Body>
__global__ void __launch_bounds__(ThreadsOf<Body>(), 1) Run(const __grid_constant__ Body body) {
  body();
}

template <typename Body>
void LaunchBlocks(const Gpu& gpu, const Body& body, int64_t blocks) {
  static_assert(std::is_trivially_copyable_v<Body> && sizeof(Body) <= 4096);
  void* argument = const_cast<Body*>(&body);
  Check(cudaLaunchKernel(&Run<Body>, dim3(blocks), dim3(ThreadsOf<Body>()), &argument, 0,
                         gpu.stream()),
        "launching a kernel");
}

template <typename Body>
Launch BindBlocks(Gpu& gpu, const Body& body, int64_t blocks) {
  if (blocks > INT32_MAX) Fail(ErrorType::kUnimplemented, "{} blocks are too many", blocks);
  return [=, &gpu] { LaunchBlocks(gpu, body, blocks); };
}

// For a kernel that loops over its work, and has enough for this many threads. A few waves of
// blocks even out the multiprocessors' load, and more would only cost their start.
template <typename Body>
Launch BindThreads(Gpu& gpu, const Body& body, int64_t threads) {
  const int64_t most = int64_t{32} * gpu.properties().multiProcessorCount;
  return BindBlocks(gpu, body, std::min(CeilDiv(threads, ThreadsOf<Body>()), most));
}

__device__ inline int64_t GridThread() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline int64_t GridThreads() { return int64_t{gridDim.x} * blockDim.x; }

// Calls body(i) for this thread's share of [0, count).
template <typename Body>
__device__ void ForEach(int64_t count, const Body& body) {
  for (int64_t i = GridThread(); i < count; i += GridThreads()) body(i);
}

__device__ inline void Report(const FaultSite& where, int64_t element, int64_t value) {
  if (atomicCAS(&where.fault->site, 0, where.site) != 0) return;
  where.fault->element = element;
  where.fault->value = value;
}

}  // namespace shakedown::cuda
