find_package(GTest REQUIRED)
include(GoogleTest)

# Tests spend their time in the product, so they are built for a quick compile.
add_compile_options(-O0)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(shakedown_test_support STATIC ${support_sources})
target_link_libraries(shakedown_test_support PUBLIC shakedown_cli GTest::gtest highway)
set_property(SOURCE support/assertions.cc support/op_table.cc APPEND PROPERTY COMPILE_DEFINITIONS
  SHAKEDOWN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cc)
add_executable(shakedown_tests ${test_sources})
target_link_libraries(shakedown_tests PRIVATE shakedown_test_support GTest::gtest_main
  nlohmann_json::nlohmann_json)
add_dependencies(shakedown_tests shakedown)
gtest_discover_tests(shakedown_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 900)

add_executable(export_op_cases export_op_cases.cc)
target_link_libraries(export_op_cases PRIVATE shakedown_test_support)
