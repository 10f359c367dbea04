#pragma once

// The library that holds the kernels as the host compiler built them.

#include <cstddef>
#include <string>

#include "tests/emulator/runtime/kernel_interface.h"

namespace emulator::runtime {

std::string Demangle(const char* name);

// Takes the demangled name of a kernel's body. Loads the library at first use.
const HostKernel& FindHostKernel(const std::string& body);

// Builds and loads a kernel from the source that NVRTC was given.
HostKernel BuildHostKernel(const std::string& source, const std::string& name);
// Notes where such a kernel's library has its constants and its shared memory.
void SurveyLibraryOf(const HostKernel& kernel);
// The file of the runtime's stand-in.
std::string RuntimePath();

// The calling host thread's copy of all the library's __shared__ variables.
struct SharedMemory {
  char* data;
  size_t bytes;
  size_t dynamic_offset;
};
SharedMemory SharedMemoryOf(const HostKernel& kernel);

// Whether it is a constant or variable of that library, or a built-in variable.
bool IsKernelStatic(const void* data);

}  // namespace emulator::runtime
