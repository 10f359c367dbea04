cmake_minimum_required(VERSION 3.25)
project(OwnTuner LANGUAGES CXX)

find_package(Shakedown 0.1 REQUIRED)

add_executable(own_tuner main.cc)
target_link_libraries(own_tuner PRIVATE Shakedown::tuner)
target_compile_definitions(own_tuner PRIVATE TRIAL_PROGRAM="$<TARGET_FILE:Shakedown::shakedown-trial>")
