# A relocatable tree: the programs find the CUDA module in ../lib, so that name is fixed.
# The wheel has the components `programs` and `libraries`, and the tarball has everything.
get_property(libraries GLOBAL PROPERTY SHAKEDOWN_LIBRARIES)

set_target_properties(shakedown shakedown-trial PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS shakedown shakedown-trial shakedown_tuner ${libraries} EXPORT ShakedownTargets
  RUNTIME DESTINATION bin COMPONENT programs ARCHIVE DESTINATION lib)
if(SHAKEDOWN_HAS_CUDA)
  set_target_properties(shakedown_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  # tools/run leaves the module out on a host without a GPU, and a package always has it.
  install(CODE "if(NOT EXISTS \"$<TARGET_FILE:shakedown_cuda>\")
    execute_process(COMMAND_ERROR_IS_FATAL ANY
      COMMAND \"${CMAKE_COMMAND}\" --build \"${PROJECT_BINARY_DIR}\" --target cuda_module)
  endif()" COMPONENT programs)
  install(TARGETS shakedown_cuda LIBRARY DESTINATION lib COMPONENT programs)
endif()

install(CODE "set(source_dir \"${PROJECT_SOURCE_DIR}\")")
install(SCRIPT cmake/InstallHeaders.cmake)
install(FILES graph/program.proto tuner/import/paddle/program_desc.proto tuner/format/context.proto docs/result.schema.json
  DESTINATION share/shakedown COMPONENT programs)
install(FILES LICENSE README.md CHANGELOG.md DESTINATION share/doc/shakedown COMPONENT programs)
install(DIRECTORY docs examples DESTINATION share/doc/shakedown COMPONENT programs
  USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE)

find_path(JSON_INCLUDE_DIR nlohmann/json.hpp REQUIRED)
install(CODE "
  set(headers \"${JSON_INCLUDE_DIR}/nlohmann/json.hpp\" \"${Boost_INCLUDE_DIRS}/boost/version.hpp\")
  set(cudnn_frontend \"${CUDNN_FRONTEND_INCLUDE_DIR}\")
  set(library_architecture \"${CMAKE_LIBRARY_ARCHITECTURE}\")
  include(\"${PROJECT_SOURCE_DIR}/cmake/CarryLibraries.cmake\")"
  COMPONENT libraries EXCLUDE_FROM_ALL)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(ShakedownConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT ShakedownTargets NAMESPACE Shakedown:: DESTINATION lib/cmake/Shakedown)
install(FILES cmake/ShakedownConfig.cmake cmake/Dependencies.cmake
  ${PROJECT_BINARY_DIR}/ShakedownConfigVersion.cmake DESTINATION lib/cmake/Shakedown)

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_PACKAGE_FILE_NAME shakedown-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_CMAKE_PROJECTS
  ${PROJECT_BINARY_DIR} ${PROJECT_NAME} ALL / ${PROJECT_BINARY_DIR} ${PROJECT_NAME} libraries /)
include(CPack)
