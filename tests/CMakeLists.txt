find_package(GTest REQUIRED)
include(GoogleTest)

# Tests spend their time in the product, so they are built for a quick compile.
add_compile_options(-O0)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(shakedown_test_support STATIC ${support_sources})
target_link_libraries(shakedown_test_support PUBLIC shakedown_cli GTest::gtest highway)
set_property(SOURCE support/assertions.cc APPEND PROPERTY COMPILE_DEFINITIONS
  SHAKEDOWN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cc)
list(FILTER test_sources EXCLUDE REGEX "tests/(emulator|ops/cuda)/")
add_executable(shakedown_tests ${test_sources})
target_link_libraries(shakedown_tests PRIVATE shakedown_test_support GTest::gtest_main
  nlohmann_json::nlohmann_json)
add_dependencies(shakedown_tests shakedown)
gtest_discover_tests(shakedown_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 900)

foreach(program export_op_cases run_paddle_cases write_ops_page)
  add_executable(${program} ${program}.cc)
  target_link_libraries(${program} PRIVATE shakedown_test_support)
endforeach()
add_test(NAME Docs.ListTheOpsOfTheRegistry COMMAND sh -c [["$0" | diff "$1" -]]
  $<TARGET_FILE:write_ops_page> ${PROJECT_SOURCE_DIR}/docs/ops.md)

if(NOT SHAKEDOWN_HAS_CUDA)
  return()
endif()
add_subdirectory(emulator)

# Our kernels' own source, built for the host. The stand-in for the runtime finds it beside itself.
set_source_files_properties(${SHAKEDOWN_KERNEL_SOURCES} PROPERTIES LANGUAGE CXX)
add_library(host_kernels MODULE ${SHAKEDOWN_KERNEL_SOURCES})
target_link_libraries(host_kernels PRIVATE emulator_host_kernel)
set_target_properties(host_kernels PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${EMULATOR_LIBRARIES})
add_dependencies(shakedown_tests host_kernels emulator_driver emulator_cublas emulator_cudnn emulator_nccl)

# Apart from the rest, since these tests link the real cuDNN.
add_executable(cudnn_graphs_tests ops/cuda/cudnn_graphs_test.cc)
target_link_libraries(cudnn_graphs_tests PRIVATE shakedown_cuda_host shakedown_test_support
  GTest::gtest_main)
target_compile_definitions(cudnn_graphs_tests PRIVATE SHAKEDOWN_CUDA_STUB="${CUDA_cuda_driver_LIBRARY}")
gtest_discover_tests(cudnn_graphs_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)

find_program(CUOBJDUMP cuobjdump HINTS ${CUDAToolkit_BIN_DIR})
add_test(NAME MachineCode.HasWideAccessesAndNoSpills COMMAND python3
  ${CMAKE_CURRENT_SOURCE_DIR}/cuda/machine_code.py ${CUOBJDUMP} $<TARGET_FILE:shakedown_cuda>)
if(NOT CUOBJDUMP)
  set_tests_properties(MachineCode.HasWideAccessesAndNoSpills PROPERTIES DISABLED ON)
endif()
