find_package(GTest REQUIRED)
include(GoogleTest)

add_subdirectory(fuzz)

# Tests spend their time in the product, so they are built for a quick compile.
add_compile_options(-O0)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(shakedown_test_support STATIC ${support_sources})
shakedown_unity(shakedown_test_support)
target_link_libraries(shakedown_test_support PUBLIC shakedown_cli GTest::gtest Shakedown::highway)
set_property(SOURCE support/assertions.cc APPEND PROPERTY COMPILE_DEFINITIONS
  SHAKEDOWN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cc)
list(FILTER test_sources EXCLUDE REGEX "tests/(emulator|ops/cuda)/")
if(SHAKEDOWN_SANITIZERS STREQUAL thread)
  list(FILTER test_sources INCLUDE REGEX "/(background_queue|groups|collective|read|threads|remote_store)_test")
endif()
add_executable(shakedown_tests ${test_sources})
shakedown_unity(shakedown_tests GROUP_SIZE 20)
if(SHAKEDOWN_UNITY)
  target_precompile_headers(shakedown_tests PRIVATE ${standard_headers} <gtest/gtest.h>
    <nlohmann/json.hpp>)
endif()
target_link_libraries(shakedown_tests PRIVATE shakedown_test_support shakedown_fuzz_targets
  GTest::gtest_main nlohmann_json::nlohmann_json)
add_dependencies(shakedown_tests shakedown cuda_module)
gtest_discover_tests(shakedown_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)

# The trial program with faults that tests can turn on. The linker needs the mangled names.
set(fuse_loops _ZN9shakedown9FuseLoopsERNS_7ProgramERKNS_13FusionOptionsE)
set(waits_of _ZN9shakedown7WaitsOfERKSt6vectorINS_10StreamWorkESaIS1_EE)
set(plan_execution _ZN9shakedown13PlanExecutionENS_7ProgramES0_RKNS_14KernelRegistryEb)
add_executable(faulty_trial faulty_trial.cc ../tools/trial_main.cc)
target_link_libraries(faulty_trial PRIVATE shakedown_cli)
set_property(SOURCE faulty_trial.cc APPEND PROPERTY COMPILE_DEFINITIONS
  FUSE_LOOPS="${fuse_loops}" WAITS_OF="${waits_of}" PLAN_EXECUTION="${plan_execution}")
target_link_options(faulty_trial PRIVATE
  LINKER:--wrap=${fuse_loops},--wrap=${waits_of},--wrap=${plan_execution})
add_dependencies(shakedown_tests faulty_trial)

foreach(program export_op_cases run_paddle_cases write_ops_page)
  add_executable(${program} ${program}.cc)
  target_link_libraries(${program} PRIVATE shakedown_test_support)
endforeach()
add_test(NAME Docs.ListTheOpsOfTheRegistry COMMAND sh -c [["$0" | diff "$1" -]]
  $<TARGET_FILE:write_ops_page> ${PROJECT_SOURCE_DIR}/docs/ops.md)

# Debian's own Python sees its jsonschema package. It may be installed only after configuring.
function(add_user_test name script)
  add_test(NAME ${name} COMMAND /usr/bin/python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/user/${script}
    ${PROJECT_BINARY_DIR} ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 900)
endfunction()
add_user_test(Docs.ResultsFitTheSchema manual.py Results)
add_user_test(Docs.ExamplesRun manual.py Examples)
add_user_test(Docs.LinksLeadSomewhere manual.py Links)
if(NOT SHAKEDOWN_SANITIZERS)
  add_user_test(Docs.WalkThroughsRun manual.py WalkThroughs)
  add_user_test(Python.ThePackageWorks package.py)
  add_user_test(Install.TheTarballWorksElsewhere tarball.py)
endif()
# That test builds this example against the tarball. Here it is compiled to be linted.
add_library(own_tuner_example OBJECT ../examples/own_tuner/main.cc)
target_link_libraries(own_tuner_example PRIVATE shakedown_tuner)
target_compile_definitions(own_tuner_example PRIVATE TRIAL_PROGRAM="shakedown-trial")

# These make hosts of network namespaces, and are skipped where that is not allowed.
function(add_cluster_test name script)
  add_test(NAME Cluster.${name} COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/cluster/${script}
    ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${ARGN})
  set_tests_properties(Cluster.${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900)
endfunction()
add_cluster_test(KilledCommands launchers.py KilledCommands)
if(GLOO_LIBRARY)
  add_cluster_test(ByHand launchers.py ByHand)
  add_cluster_test(Mpirun launchers.py Mpirun)
  # A busy machine must not fail it, so only the long soak holds ranks to their 2 s.
  add_cluster_test(ShortSoak soak.py --trials=30 --jobs=2 --timeout=4 --prompt=4)
endif()

if(NOT SHAKEDOWN_HAS_CUDA)
  return()
endif()
add_subdirectory(emulator)

# Our kernels' own source, built for the host. The stand-in for the runtime finds it beside itself.
set_source_files_properties(${SHAKEDOWN_KERNEL_SOURCES} PROPERTIES LANGUAGE CXX)
add_library(host_kernels MODULE ${SHAKEDOWN_KERNEL_SOURCES})
target_link_libraries(host_kernels PRIVATE emulator_host_kernel)
if(SHAKEDOWN_SANITIZERS)
  # Their tables keep the linker from dropping the host-side code, so what that calls must exist.
  target_link_libraries(host_kernels PRIVATE $<LINK_ONLY:shakedown_cuda_host>)
  target_link_options(host_kernels PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(host_kernels PROPERTIES SKIP_BUILD_RPATH ON)
endif()
set_target_properties(host_kernels PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${EMULATOR_LIBRARIES})
add_dependencies(shakedown_tests host_kernels emulator_driver emulator_cublas emulator_cudnn
  emulator_nvrtc emulator_nccl)

find_program(CUOBJDUMP cuobjdump HINTS ${CUDAToolkit_BIN_DIR})

# Apart from the rest, since these tests link the real cuDNN and NVRTC.
add_executable(cudnn_graphs_tests ops/cuda/cudnn_graphs_test.cc ops/cuda/loop_source_test.cc)
target_link_libraries(cudnn_graphs_tests PRIVATE shakedown_cuda_host shakedown_test_support
  GTest::gtest_main)
target_compile_definitions(cudnn_graphs_tests PRIVATE SHAKEDOWN_CUDA_STUB="${CUDA_cuda_driver_LIBRARY}"
  SHAKEDOWN_NVRTC="${CUDA_nvrtc_LIBRARY}" SHAKEDOWN_CUOBJDUMP="${CUOBJDUMP}")
gtest_discover_tests(cudnn_graphs_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)

add_test(NAME MachineCode.HasWideAccessesAndNoSpills COMMAND python3
  ${CMAKE_CURRENT_SOURCE_DIR}/cuda/machine_code.py ${CUOBJDUMP} $<TARGET_FILE:shakedown_cuda>)
if(NOT CUOBJDUMP)
  set_tests_properties(MachineCode.HasWideAccessesAndNoSpills PROPERTIES DISABLED ON)
endif()
