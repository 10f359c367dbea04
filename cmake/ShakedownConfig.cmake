# Gives the library Shakedown::tuner, with the folders that it rests on, and the programs
# Shakedown::shakedown and Shakedown::shakedown-trial.
if(NOT TARGET Shakedown::tuner)
  include(${CMAKE_CURRENT_LIST_DIR}/Dependencies.cmake)
  include(${CMAKE_CURRENT_LIST_DIR}/ShakedownTargets.cmake)
endif()
