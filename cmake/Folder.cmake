set(SHAKEDOWN_MODULE_SOURCE "/(cuda|nccl)/[^/]*$")

# shakedown_folder(NAME [PUBLIC libraries...] [PRIVATE libraries...])
# Builds every source and .proto file under the folder NAME into the library shakedown_NAME, except
# those of the CUDA module.
function(shakedown_folder name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cc)
  list(FILTER sources EXCLUDE REGEX ${SHAKEDOWN_MODULE_SOURCE})
  file(GLOB_RECURSE protos CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${name}/*.proto)
  set(generated ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${generated})
  foreach(proto ${protos})
    string(REPLACE ".proto" ".pb" stem ${generated}/${proto})
    add_custom_command(OUTPUT ${stem}.cc ${stem}.h
      COMMAND protobuf::protoc --cpp_out=${generated} -I${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/${proto}
      DEPENDS ${proto})
    set_source_files_properties(${stem}.cc PROPERTIES COMPILE_OPTIONS -w)
    list(APPEND sources ${stem}.cc)
  endforeach()

  add_library(shakedown_${name} STATIC ${sources})
  # tests/faulty_trial.cc has the linker replace a function of each, which needs calls between objects.
  shakedown_unity(shakedown_${name} ALONE runtime/stream_order.cc runtime/cpu/fusion.cc)
  set_target_properties(shakedown_${name} PROPERTIES EXPORT_NAME ${name})
  target_compile_features(shakedown_${name} INTERFACE cxx_std_20)
  target_include_directories(shakedown_${name} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}> $<INSTALL_INTERFACE:include/shakedown>)
  target_include_directories(shakedown_${name} SYSTEM PRIVATE ${generated})
  target_link_libraries(shakedown_${name} ${ARGN})
endfunction()
