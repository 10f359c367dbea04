#include "ops/backend.h"

#include <dlfcn.h>
#include <oneapi/dnnl/dnnl.h>

#include "ops/registries.h"
#include "runtime/cpu/cpu_device.h"

namespace shakedown {
namespace {

void* Load(const std::string& library, std::string_view what, std::string_view advice = "") {
  void* const handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) Fail(ErrorType::kUnavailable, "{}: {}{}", what, dlerror(), advice);
  return handle;
}

const CudaModule& LoadModuleAlone() {
  const fs::path file =
      fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib/libshakedown_cuda.so";
  if (!fs::exists(file)) {
    Fail(ErrorType::kUnavailable,
         "this build has no CUDA module ({}); build it where the CUDA toolkit, cuDNN and NCCL are "
         "installed",
         file.string());
  }
  void* const module = Load(file, "the CUDA module cannot load a library that it needs",
                            " (NVIDIA's libraries for CUDA 13 come from the Python package's "
                            "`cuda` extra, or from LD_LIBRARY_PATH)");
  const auto entry =
      reinterpret_cast<const CudaModule* (*)()>(dlsym(module, "ShakedownCudaModule"));
  if (entry == nullptr || std::string_view(entry()->version) != SHAKEDOWN_VERSION) {
    Fail(ErrorType::kUnavailable, "{} is not the CUDA module of Shakedown {}", file.string(),
         SHAKEDOWN_VERSION);
  }
  return *entry();
}

const CudaModule& LoadModule() {
  // The driver first: without it, loading the libraries would waste a tenth of a second.
  Load("libcuda.so.1", "there is no CUDA driver");
  return LoadModuleAlone();
}

}  // namespace

Backend CpuBackend(int local_ranks, Overlapping overlapping) {
  return {std::make_unique<CpuDevice>(local_ranks, overlapping), CpuKernels()};
}

Libraries CpuLibraries() {
  const dnnl_version_t* const onednn = dnnl_version();
  return {{"oneDNN", fmt::format("{}.{}.{}", onednn->major, onednn->minor, onednn->patch)}};
}

Backend CudaBackend(const GpuOptions& options) {
  Backend backend = LoadModule().open(options);
  AddPortableKernels(backend.kernels);
  return backend;
}

Strings ListGpus() { return LoadModule().list_gpus(); }

Libraries CudaLibraries() { return LoadModule().libraries(); }

KernelRegistry CudaKernels() {
  KernelRegistry kernels = LoadModuleAlone().kernels();
  AddPortableKernels(kernels);
  return kernels;
}

}  // namespace shakedown
