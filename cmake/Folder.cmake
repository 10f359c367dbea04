set(SHAKEDOWN_MODULE_SOURCE "/(cuda|cudnn|nccl)/[^/]*$")

# shakedown_folder(FOLDER [COLD] [JSON] [PUBLIC libraries...] [PRIVATE libraries...])
# Builds every source and .proto file under FOLDER, except those of the CUDA module, into the library
# shakedown_NAME, where NAME is the last part of the path. JSON lets it include base/json.h.
function(shakedown_folder folder)
  cmake_parse_arguments(PARSE_ARGV 1 given "COLD;JSON" "" "")
  cmake_path(GET folder FILENAME name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cc)
  list(FILTER sources EXCLUDE REGEX ${SHAKEDOWN_MODULE_SOURCE})
  file(GLOB_RECURSE protos CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${folder}/*.proto)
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
  set_property(GLOBAL APPEND PROPERTY SHAKEDOWN_LIBRARIES shakedown_${name})
  set_target_properties(shakedown_${name} PROPERTIES EXPORT_NAME ${name})
  target_compile_features(shakedown_${name} INTERFACE cxx_std_20)
  target_include_directories(shakedown_${name} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}> $<INSTALL_INTERFACE:include/shakedown>)
  target_include_directories(shakedown_${name} SYSTEM PRIVATE ${generated})
  target_link_libraries(shakedown_${name} ${given_UNPARSED_ARGUMENTS})
  if(given_JSON)
    target_link_libraries(shakedown_${name} PRIVATE nlohmann_json::nlohmann_json)
  endif()
  if(given_COLD)
    set(cold COLD)
  endif()
  # tests/faulty_trial.cc has the linker replace a function of this, which needs calls between objects.
  shakedown_build_quickly(shakedown_${name} ${cold} ALONE runtime/stream_order.cc)
endfunction()
