# Stand-ins for NVIDIA's libraries, under their names. With this folder's `lib` on the library path,
# the real CUDA module runs on the host. They know nothing of the project's code.
set(EMULATOR_LIBRARIES ${PROJECT_BINARY_DIR}/emulator CACHE INTERNAL "")

# emulator_library(FOLDER FILE_NAME): builds FOLDER/*.cc into the target emulator_FOLDER, and
# FOLDER/*_test.cc into its own tests.
function(emulator_library folder file_name)
  set(target emulator_${folder})
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  file(GLOB tests CONFIGURE_DEPENDS ${folder}/*_test.cc)
  list(FILTER sources EXCLUDE REGEX "_test\\.cc$")
  if(NOT sources)
    return()
  endif()
  add_library(${target} SHARED ${sources})
  shakedown_unity(${target})
  set_target_properties(${target} PROPERTIES
    PREFIX "" SUFFIX "" OUTPUT_NAME ${file_name} LIBRARY_OUTPUT_DIRECTORY ${EMULATOR_LIBRARIES})
  target_compile_options(${target} PRIVATE -O2)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR})
  target_include_directories(${target} SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
  # The real libraries give their symbols a version, which programs linked to them ask for.
  set(versions ${CMAKE_CURRENT_BINARY_DIR}/${folder}.map)
  file(CONFIGURE OUTPUT ${versions} CONTENT "${file_name} { global: *; };\n")
  target_link_options(${target} PRIVATE LINKER:--version-script=${versions})
  if(NOT folder STREQUAL runtime)
    target_link_libraries(${target} PUBLIC emulator_runtime)
  endif()
  if(tests)
    add_executable(${target}_tests ${tests})
    shakedown_unity(${target}_tests)
    target_link_libraries(${target}_tests PRIVATE ${target} GTest::gtest_main)
    gtest_discover_tests(${target}_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
  endif()
  include(${folder}/Extra.cmake OPTIONAL)
endfunction()

emulator_library(runtime libcudart.so.${CUDAToolkit_VERSION_MAJOR})
emulator_library(cublas libcublasLt.so.${CUDAToolkit_VERSION_MAJOR})
emulator_library(cudnn libcudnn.so.9)
emulator_library(nvrtc libnvrtc.so.${CUDAToolkit_VERSION_MAJOR})
emulator_library(nccl libnccl.so.2)
