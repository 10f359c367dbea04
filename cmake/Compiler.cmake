set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
# The CUDA module links the folders' libraries too.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_program(CCACHE ccache)
if(CCACHE)
  # With a base folder, a second checkout reuses the first one's objects.
  # The sloppiness is what ccache's manual asks for with precompiled headers.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
    CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
endif()

# Designated initialisers leave fields at their defaults on purpose. GCC 12's -Wrestrict misfires on
# std::string concatenation (GCC bug 105329).
set(options -Wall -Wextra -Wpedantic -Wshadow -Werror -Wno-missing-field-initializers
  -fno-math-errno -fopenmp-simd -fno-semantic-interposition)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  list(APPEND options -Wno-restrict)
endif()
# A newer compiler's new warning must not stop someone who only wants the programs.
if(NOT SHAKEDOWN_TESTS AND NOT SHAKEDOWN_WERROR)
  list(REMOVE_ITEM options -Werror)
endif()

if(SHAKEDOWN_SANITIZERS)
  list(APPEND options -fsanitize=${SHAKEDOWN_SANITIZERS} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    list(APPEND options -Wno-maybe-uninitialized)
  else()
    # Instrumented loops cannot be vectorised, whatever their pragma asks.
    list(APPEND options -Wno-pass-failed)
  endif()
  add_link_options(-fsanitize=${SHAKEDOWN_SANITIZERS})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${options}>")
