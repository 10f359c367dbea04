cmake_minimum_required(VERSION 3.25)
project(Shakedown VERSION 0.1.0 LANGUAGES CXX)

option(SHAKEDOWN_TESTS "Build the tests and benchmarks, with warnings as errors" ON)
option(SHAKEDOWN_CUDA "Build the CUDA module where the toolkit is found" ON)
set(SHAKEDOWN_SANITIZERS "" CACHE STRING "Value of -fsanitize, such as address,undefined")

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Unity.cmake)
include(cmake/Folder.cmake)

# A folder includes only from the folders above it, which tools/lint checks.
shakedown_folder(graph PRIVATE protobuf::libprotobuf-lite Boost::headers PUBLIC fmt::fmt)
shakedown_folder(runtime PUBLIC shakedown_graph
  PRIVATE Shakedown::highway OpenMP::OpenMP_CXX nlohmann_json::nlohmann_json)
shakedown_folder(comm PUBLIC shakedown_runtime PRIVATE Shakedown::gloo_if_found)
shakedown_folder(dataloader PUBLIC shakedown_runtime Threads::Threads)
shakedown_folder(ops PUBLIC shakedown_comm shakedown_dataloader
  PRIVATE Shakedown::highway Shakedown::onednn ${CMAKE_DL_LIBS})
shakedown_folder(tuner PUBLIC shakedown_ops
  PRIVATE protobuf::libprotobuf-lite nlohmann_json::nlohmann_json Shakedown::xxhash Boost::headers)

include(cmake/Cuda.cmake)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ops/op_table.txt)
file(READ ops/op_table.txt op_table)
file(CONFIGURE OUTPUT generated/ops/op_table.inc CONTENT "R\"table(@op_table@)table\"\n" @ONLY)

set_property(SOURCE ops/backend.cc ops/cuda/module.cc APPEND PROPERTY COMPILE_DEFINITIONS
  SHAKEDOWN_VERSION="${PROJECT_VERSION}")
set_property(SOURCE tuner/trial/build_info.cc APPEND PROPERTY COMPILE_DEFINITIONS
  SHAKEDOWN_VERSION="${PROJECT_VERSION}"
  SHAKEDOWN_BUILD="${CMAKE_BUILD_TYPE}, ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")

add_subdirectory(tools)
include(cmake/Install.cmake)
if(SHAKEDOWN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
