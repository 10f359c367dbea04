# The CUDA module: every .cu file, and every source in a cuda/, cudnn/ or nccl/ folder. It is built
# where the toolkit, cuDNN with its frontend, and NCCL are found, and sets SHAKEDOWN_HAS_CUDA.
# The programs do not depend on it. The target cuda_module builds it if it can be built.
add_custom_target(cuda_module)
set(SHAKEDOWN_HAS_CUDA OFF)
if(NOT SHAKEDOWN_CUDA)
  return()
endif()

find_package(CUDAToolkit 13 QUIET)
if(NOT CUDAToolkit_FOUND)
  message(STATUS "No CUDA 13 toolkit, so the CUDA module is not built")
  return()
endif()
find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h)
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${CUDAToolkit_LIBRARY_DIR})
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${CUDAToolkit_LIBRARY_DIR})
foreach(part CUDNN_INCLUDE_DIR CUDNN_LIBRARY CUDNN_FRONTEND_INCLUDE_DIR NCCL_INCLUDE_DIR NCCL_LIBRARY)
  if(NOT ${part})
    message(WARNING "The CUDA toolkit is here, but the CUDA module is not built: set ${part}")
    return()
  endif()
endforeach()
set(SHAKEDOWN_HAS_CUDA ON)

set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
set(CMAKE_CUDA_ARCHITECTURES OFF)
enable_language(CUDA)
# CMake 3.25.1 does not know this flag.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_EXTENSIONS OFF)
# The same in every configuration, so that they share compiled kernels. No kernel uses an
# instruction that sm_80 lacks, so one PTX serves all.
string(TOUPPER ${CMAKE_BUILD_TYPE} configuration)
set(CMAKE_CUDA_FLAGS_${configuration} "-O2 -DNDEBUG")
# Without FMT_USE_CONSTEXPR, fmt 9 does not compile as C++20 under nvcc. ccache would take the short
# spelling -gencode for a debugging option, and then share no kernel between build folders.
set(SHAKEDOWN_NVCC_OPTIONS -DFMT_USE_CONSTEXPR=1 --expt-relaxed-constexpr --Werror=all-warnings
  --generate-code=arch=compute_80,code=[sm_80,sm_90,compute_80] -Xptxas=--warn-on-spills -Xfatbin=-compress-all
  -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers,-Wno-restrict)

file(GLOB_RECURSE SHAKEDOWN_KERNEL_SOURCES CONFIGURE_DEPENDS runtime/*.cu ops/*.cu)
file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS runtime/*.cc comm/*.cc ops/*.cc)
list(FILTER host_sources INCLUDE REGEX ${SHAKEDOWN_MODULE_SOURCE})

add_library(shakedown_cuda_host STATIC ${host_sources})
shakedown_unity(shakedown_cuda_host)
# It only binds and launches kernels, and cuDNN's frontend takes a minute to optimise.
target_compile_options(shakedown_cuda_host PRIVATE ${SHAKEDOWN_COLD_OPTIONS})
target_include_directories(shakedown_cuda_host SYSTEM PUBLIC
  ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR} ${NCCL_INCLUDE_DIR} ${CUDNN_FRONTEND_INCLUDE_DIR})
target_include_directories(shakedown_cuda_host PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(shakedown_cuda_host PUBLIC shakedown_ops CUDA::cudart CUDA::cublasLt CUDA::nvrtc
  ${CUDNN_LIBRARY} ${NCCL_LIBRARY} ${CMAKE_DL_LIBS})
target_include_directories(shakedown_cuda_host SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_link_options(shakedown_cuda_host INTERFACE LINKER:--as-needed,--gc-sections)
target_compile_definitions(shakedown_cuda_host PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
# Lets the linker drop the parts of cuDNN's frontend that we never call.
target_compile_options(shakedown_cuda_host PRIVATE -ffunction-sections -fdata-sections)

add_library(shakedown_cuda_kernels OBJECT ${SHAKEDOWN_KERNEL_SOURCES})
target_include_directories(shakedown_cuda_kernels PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(shakedown_cuda_kernels PRIVATE ${SHAKEDOWN_NVCC_OPTIONS})

# It has its own copy of what it uses from the folders' libraries, and shows only its entry point.
add_library(shakedown_cuda MODULE)
add_dependencies(cuda_module shakedown_cuda)
target_link_libraries(shakedown_cuda PRIVATE shakedown_cuda_kernels shakedown_cuda_host)
file(CONFIGURE OUTPUT cuda_module.map CONTENT "{ global: ShakedownCudaModule; local: *; };\n")
target_link_options(shakedown_cuda PRIVATE
  LINKER:-z,defs,--undefined=ShakedownCudaModule,--version-script=${PROJECT_BINARY_DIR}/cuda_module.map)
set_target_properties(shakedown_cuda PROPERTIES
  LINKER_LANGUAGE CXX LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
