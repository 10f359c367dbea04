find_package(Boost REQUIRED CONFIG COMPONENTS program_options)
find_package(mimalloc REQUIRED)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cc)
add_library(shakedown_cli STATIC ${cli_sources})
target_link_libraries(shakedown_cli PUBLIC shakedown_tuner
  PRIVATE Boost::program_options nlohmann_json::nlohmann_json)
shakedown_build_quickly(shakedown_cli COLD)

add_executable(shakedown-trial trial_main.cc)
target_link_libraries(shakedown-trial PRIVATE shakedown_cli)

add_executable(shakedown shakedown_main.cc)
target_link_libraries(shakedown PRIVATE shakedown_cli)
add_dependencies(shakedown shakedown-trial)

# Loading a program is mostly small allocations. The sanitizers need their own malloc.
if(NOT SHAKEDOWN_SANITIZERS)
  add_library(shakedown_allocation OBJECT allocation.cc)
  target_link_libraries(shakedown_allocation PUBLIC mimalloc PRIVATE shakedown_runtime)
  target_link_libraries(shakedown-trial PRIVATE shakedown_allocation)
  target_link_libraries(shakedown PRIVATE shakedown_allocation)
endif()

if(SHAKEDOWN_TESTS)
  add_executable(benchmark_products benchmarks/gemm_main.cc)
  target_link_libraries(benchmark_products PRIVATE shakedown_tuner Shakedown::onednn)

  add_executable(benchmark_peak benchmarks/peak_main.cc)
  target_link_libraries(benchmark_peak PRIVATE shakedown_tuner Shakedown::highway)
endif()
