#pragma once

// What the stand-in for the CUDA runtime offers to the stand-ins for the libraries above it.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace emulator {

// For what a real GPU would get silently wrong, or would leave undefined. Prints
// "emulator: <what>" to standard error and aborts.
[[noreturn]] void Violation(const std::string& what);

// Call it first in each entry point. It adds a line to the file that EMULATOR_LOG names, if any,
// and returns the status that EMULATOR_FAIL=function=status[@nth call] asks this call to fail with.
std::optional<int> Enter(const char* function, const std::string& detail = "");

// Adds work to a stream, or to the graph that the stream is capturing. It runs later, when the host
// waits or polls, and once for each launch of such a graph. `work` returns false to say that it is
// held up by another process and must be called again. It is destroyed when neither a stream nor a
// graph holds it any more.
cudaError_t Enqueue(cudaStream_t stream, std::string name, std::function<bool()> work);
bool IsCapturing(cudaStream_t stream);

// Inside work, declare each range of device memory before touching it. A range outside a live
// allocation, or one that conflicts with work that is not ordered before this, is a violation.
void Reads(const void* data, size_t bytes);
void Writes(void* data, size_t bytes);

// For checking arguments when a call is made: a violation unless the range is inside one live
// device allocation and starts at a multiple of `alignment`.
void RequireDeviceMemory(const void* data, size_t bytes, size_t alignment, const std::string& what);

// The calling thread's GPU, numbered as it is before CUDA_VISIBLE_DEVICES applies.
int PhysicalDevice();

}  // namespace emulator
