// Builds the sources that NVRTC's stand-in passes on, with the options of the other kernels. The
// libraries are kept in the build folder, so each is built once for all tests.

#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "tests/emulator/device_work.h"
#include "tests/emulator/runtime/kernel_library.h"

namespace emulator::runtime {
namespace {

// The hooks' own libraries must not be linked, so it compiles and links apart.
constexpr const char* kBuildScript = R"(set -e
trap 'rm -f "$1.$$".*' EXIT
printf %s "$2" | "$0" -x c++ -std=c++20 -O1 -w -fPIC -fno-strict-aliasing -fno-plt -fno-gnu-unique $3 -c - -o "$1.$$.o"
"$0" -shared -Wl,-Bsymbolic "$1.$$.o" "$4" -o "$1.$$.so"
mv "$1.$$.so" "$1")";

void BuildLibrary(const std::string& library, const std::string& text, const std::string& runtime) {
  const std::array<const char*, 9> words = {"sh",
                                            "-c",
                                            kBuildScript,
                                            EMULATOR_COMPILER,
                                            library.c_str(),
                                            text.c_str(),
                                            EMULATOR_HOOK_OPTIONS,
                                            runtime.c_str(),
                                            nullptr};
  const std::array<const char*, 2> environment = {"PATH=/usr/bin:/bin", nullptr};
  pid_t child = 0;
  if (posix_spawn(&child, "/bin/sh", nullptr, nullptr, const_cast<char**>(words.data()),
                  const_cast<char**>(environment.data())) != 0) {
    Violation("cannot start the host compiler");
  }
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) continue;
}

}  // namespace

HostKernel BuildHostKernel(const std::string& source, const std::string& name) {
  std::ostringstream text;
  text << std::ifstream(EMULATOR_SOURCE_HEADER).rdbuf() << source << "EMULATOR_EXPORT(" << name
       << ")\n";
  const std::filesystem::path runtime = RuntimePath();
  const std::filesystem::path folder = runtime.parent_path() / "built";
  const std::string library =
      folder / (std::to_string(std::hash<std::string>()(text.str())) + ".so");
  if (!std::filesystem::exists(library)) {
    std::filesystem::create_directories(folder);
    BuildLibrary(library, text.str(), runtime);
  }
  void* const handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) Violation(std::string("cannot build a kernel for the host: ") + dlerror());
  const HostKernel kernel{"", reinterpret_cast<size_t (*)()>(dlsym(handle, "EmulatorBytes"))(),
                          reinterpret_cast<void (*)(const void*)>(dlsym(handle, "EmulatorRun")),
                          reinterpret_cast<void* (*)()>(dlsym(handle, "EmulatorMarker"))};
  SurveyLibraryOf(kernel);
  return kernel;
}

}  // namespace emulator::runtime
