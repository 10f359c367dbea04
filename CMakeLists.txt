cmake_minimum_required(VERSION 3.25)
project(Shakedown VERSION 0.1.0 LANGUAGES CXX)

option(SHAKEDOWN_TESTS "Build the tests and benchmarks, with warnings as errors" ON)
option(SHAKEDOWN_WERROR "Treat warnings as errors without the tests too" OFF)
option(SHAKEDOWN_CUDA "Build the CUDA module where the toolkit is found" ON)
set(SHAKEDOWN_SANITIZERS "" CACHE STRING "Value of -fsanitize, such as address,undefined")

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Unity.cmake)
include(cmake/PrecompiledHeaders.cmake)
include(cmake/Folder.cmake)

# A folder includes only from the folders above it, which tools/lint checks. COLD marks code that
# runs neither in a step nor in planning.
shakedown_folder(base COLD JSON PUBLIC fmt::fmt PRIVATE Boost::headers spdlog::spdlog)
shakedown_folder(graph PUBLIC shakedown_base PRIVATE protobuf::libprotobuf-lite)
shakedown_folder(runtime JSON PUBLIC shakedown_graph PRIVATE Shakedown::highway OpenMP::OpenMP_CXX)
shakedown_folder(comm PUBLIC shakedown_runtime PRIVATE Shakedown::gloo_if_found)
shakedown_folder(dataloader PUBLIC shakedown_runtime Threads::Threads)
shakedown_folder(ops PUBLIC shakedown_comm shakedown_dataloader
  PRIVATE Shakedown::highway Shakedown::onednn ${CMAKE_DL_LIBS})
shakedown_folder(tuner/format COLD JSON PUBLIC shakedown_ops
  PRIVATE protobuf::libprotobuf-lite Shakedown::xxhash)
shakedown_folder(tuner/import JSON PUBLIC shakedown_format
  PRIVATE protobuf::libprotobuf-lite Shakedown::minizip)
shakedown_folder(tuner/models COLD PUBLIC shakedown_import)
shakedown_folder(tuner/parallel PUBLIC shakedown_models)
shakedown_folder(tuner/trial COLD JSON PUBLIC shakedown_parallel PRIVATE Shakedown::xxhash)
shakedown_folder(tuner/launch COLD JSON PUBLIC shakedown_trial)
shakedown_folder(tuner/pack COLD PUBLIC shakedown_launch)
shakedown_folder(tuner/cost COLD JSON PUBLIC shakedown_pack)
add_library(shakedown_tuner INTERFACE)
set_target_properties(shakedown_tuner PROPERTIES EXPORT_NAME tuner)
foreach(command search train check profile doctor)
  shakedown_folder(tuner/${command} COLD JSON PUBLIC shakedown_cost PRIVATE Shakedown::xxhash)
  target_link_libraries(shakedown_tuner INTERFACE shakedown_${command})
endforeach()

include(cmake/Cuda.cmake)

# Each becomes a string literal, which a source includes as NAME.inc.
foreach(file ops/op_table.txt ops/fusion/cuda/loop_prelude.txt runtime/random.h tuner/search/report.html
             tuner/import/paddle/pir_signatures.txt
             tuner/search/plan_report.html tuner/profile/profile_page.html base/report_head.html)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  cmake_path(REPLACE_EXTENSION file inc)
  file(CONFIGURE OUTPUT generated/${file} CONTENT "R\"text(@text@)text\"\n" @ONLY)
endforeach()

set_property(SOURCE ops/backend.cc ops/cuda/module.cc APPEND PROPERTY COMPILE_DEFINITIONS
  SHAKEDOWN_VERSION="${PROJECT_VERSION}")
set_property(SOURCE base/build_info.cc APPEND PROPERTY COMPILE_DEFINITIONS
  SHAKEDOWN_VERSION="${PROJECT_VERSION}"
  SHAKEDOWN_BUILD="${CMAKE_BUILD_TYPE}, ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")

add_subdirectory(tools)
include(cmake/Install.cmake)
if(SHAKEDOWN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
