# Installs the headers that docs/installing.md shows, and those that they include.
set(pending ops/registries.h tuner/launch/launcher.h tuner/launch/saved_trial.h
  tuner/pack/model_packer.h)
set(installed "")
while(pending)
  list(POP_FRONT pending header)
  list(FIND installed ${header} position)
  if(position GREATER_EQUAL 0)
    continue()
  endif()
  list(APPEND installed ${header})
  cmake_path(GET header PARENT_PATH folder)
  file(INSTALL "${source_dir}/${header}"
    DESTINATION "${CMAKE_INSTALL_PREFIX}/include/shakedown/${folder}")
  file(STRINGS "${source_dir}/${header}" includes REGEX "^#include \"")
  list(TRANSFORM includes REPLACE "^#include \"(.*)\"" "\\1")
  list(APPEND pending ${includes})
endwhile()
