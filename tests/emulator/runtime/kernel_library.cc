#include "tests/emulator/runtime/kernel_library.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <span>
#include <vector>

#include "tests/emulator/runtime/api.h"

namespace emulator::runtime {
namespace {

struct Range {
  uintptr_t begin;
  size_t bytes;

  bool Holds(const void* data) const { return reinterpret_cast<uintptr_t>(data) - begin < bytes; }
};

struct Library {
  std::string path;  // Empty until it is loaded.
  std::map<std::string, HostKernel> kernels;
  std::vector<Range> statics;
  size_t shared_bytes = 0;
  size_t dynamic_offset = 0;
  // Of each library that was built at run time: its block's size, and where its marker is in that.
  std::map<void* (*)(), std::pair<size_t, size_t>> built;
};

const void* InsideThisLibrary() { return reinterpret_cast<const void*>(&InsideThisLibrary); }

std::string LibraryPath() {
  const char* chosen = std::getenv("EMULATOR_KERNELS");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  const std::string path = RuntimePath();
  return path.substr(0, path.rfind('/') + 1) + "libhost_kernels.so";
}

int SurveyModule(dl_phdr_info* module, size_t /*size*/, void* dynamic_shared) {
  Library& library = Global<Library>();
  std::vector<Range> segments;
  bool relevant = false;
  for (const auto& header : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
    if (header.p_type == PT_LOAD) {
      segments.push_back({module->dlpi_addr + header.p_vaddr, header.p_memsz});
      relevant |= segments.back().Holds(InsideThisLibrary());
    }
    const Range block{reinterpret_cast<uintptr_t>(module->dlpi_tls_data), header.p_memsz};
    if (header.p_type == PT_TLS && block.Holds(dynamic_shared)) {
      library.shared_bytes = block.bytes;
      library.dynamic_offset = reinterpret_cast<uintptr_t>(dynamic_shared) - block.begin;
      relevant = true;
    }
  }
  if (relevant) library.statics.insert(library.statics.end(), segments.begin(), segments.end());
  return 0;
}

void Load(Library& library) {
  library.path = LibraryPath();
  // Lazily, as its host-side code may call functions that exist nowhere in the process.
  if (dlopen(library.path.c_str(), RTLD_LAZY | RTLD_LOCAL) == nullptr) {
    Violation(std::string("cannot load the host build of the kernels: ") + dlerror());
  }
  if (library.kernels.empty()) return;
  dl_iterate_phdr(SurveyModule, library.kernels.begin()->second.dynamic_shared_memory());
  if (library.shared_bytes == 0) Violation("cannot find the shared memory of " + library.path);
}

}  // namespace

std::string Demangle(const char* name) {
  char* text = abi::__cxa_demangle(name, nullptr, nullptr, nullptr);
  std::string result = text == nullptr ? name : text;
  std::free(text);
  return result;
}

std::string RuntimePath() {
  Dl_info self{};
  dladdr(InsideThisLibrary(), &self);
  return self.dli_fname;
}

void SurveyLibraryOf(const HostKernel& kernel) {
  Library& library = Global<Library>();
  const std::pair own(library.shared_bytes, library.dynamic_offset);
  dl_iterate_phdr(SurveyModule, kernel.dynamic_shared_memory());
  library.built[kernel.dynamic_shared_memory] = {library.shared_bytes, library.dynamic_offset};
  std::tie(library.shared_bytes, library.dynamic_offset) = own;
}

bool RegisterHostKernel(const HostKernel& kernel) {
  const std::string name = Demangle(kernel.mangled_type);
  const auto [at, added] = Global<Library>().kernels.emplace(name, kernel);
  if (!added && at->second.run != kernel.run) Violation("two kernels are named " + name);
  return true;
}

const HostKernel& FindHostKernel(const std::string& body) {
  Library& library = Global<Library>();
  if (library.path.empty()) Load(library);
  const auto found = library.kernels.find(body);
  if (found == library.kernels.end()) Violation(library.path + " has no kernel " + body);
  return found->second;
}

SharedMemory SharedMemoryOf(const HostKernel& kernel) {
  const Library& library = Global<Library>();
  if (const auto built = library.built.find(kernel.dynamic_shared_memory);
      built != library.built.end()) {
    const auto [bytes, marker] = built->second;
    return {static_cast<char*>(kernel.dynamic_shared_memory()) - marker, bytes, bytes};
  }
  return {static_cast<char*>(kernel.dynamic_shared_memory()) - library.dynamic_offset,
          library.shared_bytes, library.dynamic_offset};
}

bool IsKernelStatic(const void* data) {
  return std::ranges::any_of(Global<Library>().statics,
                             [&](const Range& range) { return range.Holds(data); });
}

}  // namespace emulator::runtime
