#include "runtime/cuda/runtime_kernel.h"

#include <nvrtc.h>

#include <array>
#include <unordered_map>

#include "base/files.h"
#include "runtime/cuda/cache_folder.h"
#include "runtime/cuda/gpu.h"

namespace shakedown::cuda {

namespace {

void CheckNvrtc(nvrtcResult status, const std::string& log = "") {
  if (status == NVRTC_SUCCESS) return;
  Fail(status == NVRTC_ERROR_OUT_OF_MEMORY ? ErrorType::kResourceExhausted : ErrorType::kExternal,
       "NVRTC could not compile a fused kernel ({}); --no_fusion runs without them{}{}",
       nvrtcGetErrorString(status), log.empty() ? "" : ":\n", log.c_str());
}

// The kernels that one GPU has loaded.
class LoadedKernels {
 public:
  explicit LoadedKernels(Gpu& gpu)
      : sm_version_(10 * gpu.properties().major + gpu.properties().minor),
        folder_(CacheFolder("kernels")) {}

  cudaKernel_t Get(const std::string& text) {
    Entry& entry = entries_[text];
    if (entry.kernel != nullptr) return entry.kernel;
    entry.code = MachineCode(text);
    cudaLibrary_t library = nullptr;
    Check(
        cudaLibraryLoadData(&library, entry.code.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        "loading a fused kernel");
    entry.library.reset(library);
    Check(cudaLibraryGetKernel(&entry.kernel, library, kRuntimeKernelName),
          "loading a fused kernel");
    // Asking loads the kernel, which CUDA would otherwise put off until a launch inside the
    // capture.
    cudaFuncAttributes attributes{};
    Check(cudaFuncGetAttributes(&attributes, static_cast<const void*>(entry.kernel)),
          "loading a fused kernel");
    return entry.kernel;
  }

 private:
  struct Entry {
    std::string code;
    Owned<cudaLibrary_t, cudaLibraryUnload> library;
    cudaKernel_t kernel = nullptr;
  };

  // A file holds all that the code depends on, then the code's hash, then the code. One that does
  // not match is replaced, and a cache that cannot be used only costs time.
  std::string MachineCode(const std::string& text) const {
    const std::string heading =
        fmt::format("NVRTC {} for sm_{}\n{}\n", NvrtcVersion(), sm_version_, text);
    const auto hash = [](const std::string& bytes) {
      return fmt::format("{:016x}", std::hash<std::string>()(bytes));
    };
    if (folder_.empty()) return CompileKernel(text, sm_version_);
    const fs::path file = folder_ / hash(heading);
    try {
      const std::string saved = ReadFile(file);
      std::string code = saved.substr(std::min(saved.size(), heading.size() + hash("").size()));
      if (saved == heading + hash(code) + code) return code;
    } catch (const std::exception&) {
      // It has not been compiled yet.
    }
    std::string code = CompileKernel(text, sm_version_);
    try {
      fs::create_directories(folder_);
      WriteFileAtomically(file, heading + hash(code) + code);
    } catch (const std::exception&) {
      // The next trial compiles it again.
    }
    return code;
  }

  int sm_version_;
  fs::path folder_;
  std::unordered_map<std::string, Entry> entries_;
};

}  // namespace

std::string CompileKernel(const std::string& text, int sm_version) {
  nvrtcProgram program = nullptr;
  CheckNvrtc(nvrtcCreateProgram(&program, text.c_str(), "fused_loop.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program,
                                                                            nvrtcDestroyProgram);
  const std::string architecture = fmt::format("--gpu-architecture=sm_{}", sm_version);
  const std::array options = {architecture.c_str(), "--std=c++20",
                              "--device-as-default-execution-space"};
  size_t size = 0;
  if (const nvrtcResult status = nvrtcCompileProgram(program, options.size(), options.data())) {
    CheckNvrtc(nvrtcGetProgramLogSize(program, &size));
    std::string log(size, '\0');
    CheckNvrtc(nvrtcGetProgramLog(program, log.data()));
    CheckNvrtc(status, log);
  }
  CheckNvrtc(nvrtcGetCUBINSize(program, &size));
  std::string code(size, '\0');
  CheckNvrtc(nvrtcGetCUBIN(program, code.data()));
  return code;
}

Launch BindRuntimeKernel(Gpu& gpu, KernelSource kernel) {
  const void* const function = gpu.Shared<LoadedKernels>().Get(std::exchange(kernel.text, {}));
  return [&gpu, function, kernel = std::move(kernel)] {
    void* argument = const_cast<int64_t*>(kernel.arguments.data());
    Check(cudaLaunchKernel(function, dim3(kernel.blocks), dim3(kernel.threads), &argument, 0,
                           gpu.stream()),
          "launching a fused kernel");
  };
}

std::string NvrtcVersion() {
  int major = 0;
  int minor = 0;
  CheckNvrtc(nvrtcVersion(&major, &minor));
  return fmt::format("{}.{}", major, minor);
}

}  // namespace shakedown::cuda
