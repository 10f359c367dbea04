find_package(Boost REQUIRED COMPONENTS program_options)
find_package(fmt REQUIRED)
find_package(mimalloc REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenMP REQUIRED)
find_package(Protobuf REQUIRED)
find_package(Threads REQUIRED)

# For libraries with no usable CMake package: Debian's for oneDNN fails without OpenCL's headers.
function(shakedown_find_library target header library)
  find_path(${target}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${target}_LIBRARY ${library} REQUIRED)
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE ${${target}_INCLUDE_DIR})
  target_link_libraries(${target} INTERFACE ${${target}_LIBRARY})
endfunction()

shakedown_find_library(onednn oneapi/dnnl/dnnl.hpp dnnl)
shakedown_find_library(xxhash xxhash.h xxhash)
shakedown_find_library(highway hwy/highway.h hwy)
# Each instruction set compiles every kernel again. On x86 we keep AVX-512, AVX2 and the baseline.
# The kernels keep vectors in arrays, which SVE's sizeless types do not allow.
target_compile_definitions(highway INTERFACE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
