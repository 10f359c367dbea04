target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
target_compile_options(${target} PRIVATE -fno-semantic-interposition)
target_link_options(${target} PRIVATE LINKER:-Bsymbolic-functions)

add_library(emulator_driver SHARED ${CMAKE_CURRENT_LIST_DIR}/driver/driver.cc)
target_include_directories(emulator_driver SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
set_target_properties(emulator_driver PROPERTIES
  PREFIX "" SUFFIX "" OUTPUT_NAME libcuda.so.1 LIBRARY_OUTPUT_DIRECTORY ${EMULATOR_LIBRARIES})

# Link a shared library of .cu files to this, with their LANGUAGE set to CXX, to build their kernels
# for the host. Hidden symbols keep it apart from nvcc's build of the same files, and let the linker
# drop the host-side code.
add_library(emulator_host_kernel INTERFACE)
target_link_libraries(emulator_host_kernel INTERFACE ${target})
target_compile_options(emulator_host_kernel INTERFACE
  "SHELL:-include ${CMAKE_CURRENT_LIST_DIR}/host_kernel.h" -O2 -fno-strict-aliasing -fno-plt
  -fvisibility=hidden -ffunction-sections -fdata-sections -Wno-unknown-pragmas)
target_link_options(emulator_host_kernel INTERFACE LINKER:--gc-sections LINKER:-Bsymbolic)

if(NOT SHAKEDOWN_SANITIZERS AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  target_compile_definitions(${target} PUBLIC EMULATOR_ACCESS_HOOKS)
  # In a file, because clang-tidy rejects some of these on a command line. The last two stop GCC
  # from making loads that the source does not, which would be reported as races.
  set(hook_options ${CMAKE_CURRENT_BINARY_DIR}/hooks.specs)
  file(CONFIGURE OUTPUT ${hook_options} CONTENT "*cc1plus:
+ --param=tsan-instrument-func-entry-exit=0 -fno-tree-loop-im -fno-hoist-adjacent-loads\n\n")
  target_compile_options(emulator_host_kernel INTERFACE
    -fsanitize=thread,alignment -specs=${hook_options} -Wno-unused-command-line-argument)
  set(hooks "-fsanitize=thread,alignment -specs=${hook_options}")
endif()
# The kernels that are written at run time are built in the same way, when they are loaded.
target_compile_definitions(${target} PRIVATE EMULATOR_COMPILER="${CMAKE_CXX_COMPILER}"
  EMULATOR_HOOK_OPTIONS="${hooks}" EMULATOR_SOURCE_HEADER="${CMAKE_CURRENT_LIST_DIR}/source_kernel.h")

set(test_kernels ${CMAKE_CURRENT_LIST_DIR}/fixture/kernels.cu)
set_source_files_properties(${test_kernels} PROPERTIES LANGUAGE CXX)
add_library(emulator_test_kernels MODULE ${test_kernels})
target_link_libraries(emulator_test_kernels PRIVATE emulator_host_kernel)
add_dependencies(${target}_tests emulator_test_kernels)
target_compile_definitions(${target}_tests PRIVATE
  EMULATOR_TEST_KERNELS="$<TARGET_FILE:emulator_test_kernels>")
