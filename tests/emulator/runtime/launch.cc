// Kernel launches, and the registration calls in the objects that nvcc builds.

#include <list>
#include <optional>
#include <vector>

#include "tests/emulator/runtime/api.h"
#include "tests/emulator/runtime/capture.h"
#include "tests/emulator/runtime/devices.h"
#include "tests/emulator/runtime/grid.h"
#include "tests/emulator/runtime/kernel_library.h"

namespace emulator::runtime {
namespace {

struct Function {
  void** module;
  std::string name;
  std::map<int, int> shared_limits;  // By device, where it has been set.
  std::optional<HostKernel> built;   // Only if its source was given at run time.
};

// By the address of nvcc's host stub.
std::map<const void*, Function>& Functions() { return Global<std::map<const void*, Function>>(); }

// Gives "Body" for "void Run<Body>(Body)".
std::string TemplateArgument(const std::string& name) {
  const size_t open = name.find('<');
  int depth = 0;
  for (size_t at = open; at < name.size(); ++at) {
    if (name[at] == '<') ++depth;
    if (name[at] == '>' && --depth == 0) {
      return name.substr(open + 1, name.find_last_not_of(' ', at - 1) - open);
    }
  }
  Violation(name + " is not a template over its body");
}

bool Within(dim3 size, const int* limits) {
  const auto fits = [](int64_t extent, int limit) { return extent >= 1 && extent <= limit; };
  return fits(size.x, limits[0]) && fits(size.y, limits[1]) && fits(size.z, limits[2]);
}

cudaError_t CheckShape(const Function& function, const LaunchShape& shape) {
  if (!Within(shape.grid, kMaxGrid) || !Within(shape.block, kMaxBlock) ||
      shape.block.x * shape.block.y * shape.block.z > kMaxThreadsPerBlock) {
    return cudaErrorInvalidConfiguration;
  }
  const auto set = function.shared_limits.find(CurrentDevice());
  const size_t limit = set == function.shared_limits.end() ? kDefaultSharedBytes : set->second;
  return shape.shared_bytes > limit ? cudaErrorInvalidValue : cudaSuccess;
}

cudaError_t Launch(const Function& function, const LaunchShape& shape, void** arguments,
                   cudaStream_t stream) {
  if (const cudaError_t status = CheckShape(function, shape)) {
    const auto& capture = StreamAt(stream).capture;
    return capture ? capture->Invalidate(status) : status;
  }
  if (arguments == nullptr) return cudaErrorInvalidValue;
  const std::string name = function.built ? function.name : TemplateArgument(function.name);
  const HostKernel kernel = function.built ? *function.built : FindHostKernel(name);
  const char* bytes = static_cast<const char*>(arguments[0]);
  return Enqueue(stream, name,
                 [kernel, shape, body = std::vector<char>(bytes, bytes + kernel.bytes)] {
                   RunGrid(kernel, shape, body.data());
                   return true;
                 });
}

[[noreturn]] void RefuseChevrons() {
  Violation("kernels must be launched with cudaLaunchKernel, not <<<>>>");
}

}  // namespace

extern "C" {

cudaError_t cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  std::unique_lock lock(Mutex());
  const auto found = Functions().find(stub);
  const Function* function = found == Functions().end() ? nullptr : &found->second;
  lock.unlock();
  return Api(__func__, function == nullptr ? "" : function->name, [&] {
    if (function == nullptr) return cudaErrorInvalidDeviceFunction;
    return Launch(*function, {grid, block, shared_bytes}, arguments, stream);
  });
}

cudaError_t cudaFuncSetAttribute(const void* stub, cudaFuncAttribute attribute, int value) {
  return Api(__func__, [&] {
    const auto found = Functions().find(stub);
    if (found == Functions().end()) return cudaErrorInvalidDeviceFunction;
    if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout) {
      return value >= -1 && value <= 100 ? cudaSuccess : cudaErrorInvalidValue;
    }
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || value < 0 ||
        value > kMaxSharedBytes) {
      return cudaErrorInvalidValue;
    }
    found->second.shared_limits[CurrentDevice()] = value;
    return cudaSuccess;
  });
}

// A library is its source, and a kernel's handle is an address of its own.
cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code,
                                cudaJitOption* /*jit_options*/, void** /*jit_values*/,
                                unsigned /*jit_count*/, cudaLibraryOption* /*options*/,
                                void** /*values*/, unsigned /*count*/) {
  return Api(__func__, [&] {
    *library = reinterpret_cast<cudaLibrary_t>(new std::string(static_cast<const char*>(code)));
    return cudaSuccess;
  });
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
  return Api(__func__, [&] {
    *kernel = reinterpret_cast<cudaKernel_t>(&Global<std::list<char>>().emplace_back());
    Functions()[*kernel] = {reinterpret_cast<void**>(library),
                            name,
                            {},
                            BuildHostKernel(*reinterpret_cast<const std::string*>(library), name)};
    return cudaSuccess;
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* stub) {
  return Api(__func__, [&] {
    *attributes = {};
    return Functions().contains(stub) ? cudaSuccess : cudaErrorInvalidDeviceFunction;
  });
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  return Api(__func__, [&] {
    std::erase_if(Functions(), [&](const auto& entry) {
      return entry.second.module == reinterpret_cast<void**>(library);
    });
    delete reinterpret_cast<std::string*>(library);
    return cudaSuccess;
  });
}

void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }
void __cudaRegisterFatBinaryEnd(void** /*module*/) {}
char __cudaInitModule(void** /*module*/) { return 1; }

void __cudaUnregisterFatBinary(void** module) {
  const std::lock_guard lock(Mutex());
  std::erase_if(Functions(), [&](const auto& entry) { return entry.second.module == module; });
}

void __cudaRegisterFunction(void** module, const char* stub, char*, const char* name, int, uint3*,
                            uint3*, dim3*, dim3*, int*) {
  const std::lock_guard lock(Mutex());
  Functions()[stub] = {module, Demangle(name)};
}

// The host build has its own copy of each __device__ and __constant__ variable.
void __cudaRegisterVar(void**, char*, char*, const char*, int, size_t, int, int) {}

// Every object imports these, but only <<<>>> calls them.
unsigned __cudaPushCallConfiguration(dim3, dim3, size_t, cudaStream_t) { RefuseChevrons(); }
cudaError_t __cudaPopCallConfiguration(dim3*, dim3*, size_t*, void*) { RefuseChevrons(); }
cudaError_t __cudaGetKernel(cudaKernel_t*, const void*) { RefuseChevrons(); }
cudaError_t __cudaLaunchKernel(cudaKernel_t, dim3, dim3, void**, size_t, cudaStream_t) {
  RefuseChevrons();
}

}  // extern "C"
}  // namespace emulator::runtime
