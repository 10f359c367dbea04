add_library(shakedown_fuzz_targets STATIC targets.cc)
target_link_libraries(shakedown_fuzz_targets PUBLIC shakedown_tuner Shakedown::minizip
  PRIVATE nlohmann_json::nlohmann_json)
target_compile_definitions(shakedown_fuzz_targets PRIVATE
  SHAKEDOWN_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")

# Other builds compile it too, so that it is linted and kept current.
add_library(shakedown_fuzz_main OBJECT fuzz_main.cc)
target_link_libraries(shakedown_fuzz_main PUBLIC shakedown_fuzz_targets)
if(SHAKEDOWN_SANITIZERS MATCHES fuzzer)
  add_executable(shakedown_fuzz)
  target_link_libraries(shakedown_fuzz PRIVATE shakedown_fuzz_main)
  target_link_options(shakedown_fuzz PRIVATE -fsanitize=fuzzer)
endif()
