#include "tests/support/emulated_gpu.h"

#include <dlfcn.h>
#include <algorithm>

#include "base/strings.h"

namespace shakedown {

void EmulatedGpuTest::UseEmulator() {
  const fs::path libraries = BuildFolder() / "emulator";
  if (!fs::exists(libraries / "libhost_kernels.so"))
    GTEST_SKIP() << "this build has no CUDA module";
  SetVariable("LD_LIBRARY_PATH", libraries);
  SetVariable("CUDA_VISIBLE_DEVICES", "0,1,2,3,4,5,6,7");
  SetVariable("EMULATOR_DEVICES", "8");
  SetVariable("EMULATOR_LOG", Path("calls"));
  // This process has read its library path already, but it reuses what is loaded under a name.
  for (const char* name : {"libcuda.so.1", "libcudart.so.13", "libcublasLt.so.13", "libcudnn.so.9",
                           "libnvrtc.so.13", "libnccl.so.2"}) {
    ASSERT_NE(dlopen((libraries / name).c_str(), RTLD_NOW), nullptr) << dlerror();
  }
  ClearLog();
}

int EmulatedGpuTest::Calls(const std::string& function) const {
  return static_cast<int>(std::ranges::count_if(
      Split(ReadFile(Path("calls")), '\n'),
      [&](const std::string& line) { return (line + " ").starts_with(function + " "); }));
}

void EmulatedGpuTest::ClearLog() const {
  if (!fs::exists(Path("calls"))) WriteFileAtomically(Path("calls"), "");
  fs::resize_file(Path("calls"), 0);
}

}  // namespace shakedown
