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

# Gloo joins ranks on different hosts. conda-forge has none.
find_path(GLOO_INCLUDE_DIR gloo/rendezvous/context.h)
find_library(GLOO_LIBRARY gloo)
add_library(gloo_if_found INTERFACE IMPORTED)
if(GLOO_INCLUDE_DIR AND GLOO_LIBRARY)
  target_include_directories(gloo_if_found INTERFACE ${GLOO_INCLUDE_DIR})
  target_link_libraries(gloo_if_found INTERFACE ${GLOO_LIBRARY})
  target_compile_definitions(gloo_if_found INTERFACE SHAKEDOWN_HAS_GLOO)
else()
  message(STATUS "No Gloo, so all ranks of a trial must be on one host")
endif()

shakedown_find_library(onednn oneapi/dnnl/dnnl.hpp dnnl)
shakedown_find_library(xxhash xxhash.h xxhash)
shakedown_find_library(highway hwy/highway.h hwy)
# Each instruction set compiles every kernel again. On x86 we keep AVX-512, AVX2 and the baseline.
# The kernels keep vectors in arrays, which SVE's sizeless types do not allow.
target_compile_definitions(highway INTERFACE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
