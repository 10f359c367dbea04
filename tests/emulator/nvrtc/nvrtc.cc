// Stands in for NVRTC. A program's "machine code" is its source, which the runtime's stand-in
// builds for the host when it is loaded. A separate test has the real NVRTC compile the same
// sources.

#include <nvrtc.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <string>

// NOLINTNEXTLINE(readability-identifier-naming): the name is NVIDIA's
struct _nvrtcProgram {
  std::string source;
  bool compiled = false;
};

extern "C" {

// No real version has this number, so a cache never mixes their code with ours.
nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = 13;
  *minor = 999;
  return NVRTC_SUCCESS;
}

const char* nvrtcGetErrorString(nvrtcResult result) {
  return result == NVRTC_SUCCESS ? "NVRTC_SUCCESS" : "NVRTC_ERROR";
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* /*name*/,
                               int headers, const char* const* /*texts*/,
                               const char* const* /*names*/) {
  if (program == nullptr || source == nullptr || headers != 0) return NVRTC_ERROR_INVALID_INPUT;
  *program = new _nvrtcProgram{source};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  *program = nullptr;
  return NVRTC_SUCCESS;
}

// Only a real architecture gives a CUBIN.
nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  program->compiled = std::ranges::any_of(std::span(options, count), [](std::string_view option) {
    return option.starts_with("--gpu-architecture=sm_");
  });
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram /*program*/, size_t* size) {
  *size = 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram /*program*/, char* log) {
  *log = '\0';
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  *size = program->compiled ? program->source.size() + 1 : 0;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* code) {
  if (program->compiled) std::memcpy(code, program->source.c_str(), program->source.size() + 1);
  return NVRTC_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // extern "C"
