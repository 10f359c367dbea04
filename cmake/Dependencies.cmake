# What the folders' libraries link. The installed CMake package reads this file too.
find_package(Boost REQUIRED CONFIG)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenMP REQUIRED)
find_package(spdlog REQUIRED)
find_package(Threads REQUIRED)

# Only Protobuf's own package brings Abseil, which newer versions need, and Debian 12 has none.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf REQUIRED)
endif()

# For libraries with no usable CMake package: Debian's for oneDNN fails without OpenCL's headers.
function(shakedown_find_library name header library)
  find_path(${name}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${name}_LIBRARY ${library} REQUIRED)
  add_library(Shakedown::${name} INTERFACE IMPORTED)
  target_include_directories(Shakedown::${name} INTERFACE ${${name}_INCLUDE_DIR})
  target_link_libraries(Shakedown::${name} INTERFACE ${${name}_LIBRARY})
endfunction()

# Gloo joins ranks on different hosts. conda-forge has none.
find_path(GLOO_INCLUDE_DIR gloo/rendezvous/context.h)
find_library(GLOO_LIBRARY gloo)
add_library(Shakedown::gloo_if_found INTERFACE IMPORTED)
if(GLOO_INCLUDE_DIR AND GLOO_LIBRARY)
  target_include_directories(Shakedown::gloo_if_found INTERFACE ${GLOO_INCLUDE_DIR})
  target_link_libraries(Shakedown::gloo_if_found INTERFACE ${GLOO_LIBRARY})
  target_compile_definitions(Shakedown::gloo_if_found INTERFACE SHAKEDOWN_HAS_GLOO)
else()
  message(STATUS "No Gloo, so all ranks of a trial must be on one host")
endif()

shakedown_find_library(onednn oneapi/dnnl/dnnl.hpp dnnl)
shakedown_find_library(xxhash xxhash.h xxhash)
shakedown_find_library(minizip minizip/unzip.h minizip)
shakedown_find_library(highway hwy/highway.h hwy)
# Each instruction set compiles every kernel again. On x86 we keep AVX-512, AVX2 and the baseline.
# The kernels keep vectors in arrays, which SVE's sizeless types do not allow.
target_compile_definitions(Shakedown::highway INTERFACE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
