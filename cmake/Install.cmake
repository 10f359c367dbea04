# A relocatable tree: the programs find the CUDA module in ../lib, so that name is fixed.
get_property(libraries GLOBAL PROPERTY SHAKEDOWN_LIBRARIES)

set_target_properties(shakedown shakedown-trial PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS shakedown shakedown-trial shakedown_tuner ${libraries} EXPORT ShakedownTargets
  RUNTIME DESTINATION bin ARCHIVE DESTINATION lib)
if(SHAKEDOWN_HAS_CUDA)
  set_target_properties(shakedown_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  # tools/run leaves the module out on a host without a GPU, and a package always has it.
  install(CODE "if(NOT EXISTS \"$<TARGET_FILE:shakedown_cuda>\")
    execute_process(COMMAND_ERROR_IS_FATAL ANY
      COMMAND \"${CMAKE_COMMAND}\" --build \"${PROJECT_BINARY_DIR}\" --target cuda_module)
  endif()")
  install(TARGETS shakedown_cuda LIBRARY DESTINATION lib)
endif()

install(CODE "set(source_dir \"${PROJECT_SOURCE_DIR}\")")
install(SCRIPT cmake/InstallHeaders.cmake)
install(FILES graph/program.proto tuner/import/paddle/program_desc.proto tuner/format/context.proto docs/result.schema.json
  DESTINATION share/shakedown)
install(FILES LICENSE README.md CHANGELOG.md DESTINATION share/doc/shakedown)
install(DIRECTORY docs examples DESTINATION share/doc/shakedown USE_SOURCE_PERMISSIONS
  PATTERN __pycache__ EXCLUDE)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(ShakedownConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT ShakedownTargets NAMESPACE Shakedown:: DESTINATION lib/cmake/Shakedown)
install(FILES cmake/ShakedownConfig.cmake cmake/Dependencies.cmake
  ${PROJECT_BINARY_DIR}/ShakedownConfigVersion.cmake DESTINATION lib/cmake/Shakedown)

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_PACKAGE_FILE_NAME shakedown-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
include(CPack)
