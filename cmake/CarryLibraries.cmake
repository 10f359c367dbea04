# Runs at install time, for the tarball and the wheel. It copies the shared libraries that the
# installed programs load into lib/shakedown, with their licences, and points the programs there.
# Install.cmake sets `headers` and `cudnn_frontend`, which name code that is compiled in.
cmake_policy(VERSION 3.25)
find_program(PATCHELF patchelf REQUIRED)
find_program(DPKG_QUERY dpkg-query)
set(prefix "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")
set(licences "${prefix}/share/doc/shakedown/licenses")

function(set_runpath file)
  list(JOIN ARGN ":" runpath)
  execute_process(COMMAND ${PATCHELF} --set-rpath "${runpath}" "${file}" COMMAND_ERROR_IS_FATAL ANY)
endfunction()

# Copies the licence of the Debian package that owns the file, and lists its source package.
function(add_licence file)
  cmake_path(GET file FILENAME name)
  file(REAL_PATH "${file}" real_file)
  # Debian lists some of what is in /usr/lib under /lib.
  string(REGEX REPLACE "^/usr" "" unmerged_file "${real_file}")
  if(DPKG_QUERY)
    execute_process(COMMAND ${DPKG_QUERY} --search "${real_file}" "${unmerged_file}"
      OUTPUT_VARIABLE owner ERROR_QUIET)
  endif()
  string(REGEX MATCH "^[^:]+" package "${owner}")
  if(NOT package OR NOT EXISTS /usr/share/doc/${package}/copyright)
    message(WARNING "No licence was found for ${file}. Add it before you distribute this package.")
    return()
  endif()
  file(COPY_FILE /usr/share/doc/${package}/copyright "${licences}/${package}.txt")
  # They refer to these texts.
  file(COPY /usr/share/common-licenses DESTINATION "${licences}")
  execute_process(COMMAND ${DPKG_QUERY} --show "--showformat=\${source:Package}=\${source:Version}"
    ${package} OUTPUT_VARIABLE source COMMAND_ERROR_IS_FATAL ANY)
  file(APPEND "${licences}/README.txt" "${name}: ${package}.txt, source package ${source}\n")
endfunction()

# The C and C++ runtimes must be the host's, since NVIDIA's driver and NCCL's plugins use them too.
# The CUDA module needs no other library than the programs do, except for NVIDIA's.
set(programs "${prefix}/bin/shakedown" "${prefix}/bin/shakedown-trial")
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${programs} RESOLVED_DEPENDENCIES_VAR libraries
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so")

file(WRITE "${licences}/README.txt" "\
Shakedown carries the shared libraries below in lib/shakedown, and compiles in the headers below.
The libraries differ from the distribution's only in their RUNPATH, and you may replace them.
`apt-get source PACKAGE=VERSION` gets the source of each. The Debian snapshot archive keeps old versions.

")
# Gloo links libibverbs but never calls it. NCCL does, and needs the copy that matches the host's
# InfiniBand drivers. A process has only one, so ours is found last, on hosts that have none.
set(host_folders /usr/lib/${library_architecture} /usr/lib64)
foreach(library ${libraries})
  cmake_path(GET library FILENAME name)
  set(folder "${prefix}/lib/shakedown")
  set(runpath $ORIGIN)
  if(name MATCHES "^lib(ibverbs|nl)[.-]")
    string(APPEND folder /fallback)
  elseif(name MATCHES "^libgloo")
    list(APPEND runpath ${host_folders} $ORIGIN/fallback)
  endif()
  file(MAKE_DIRECTORY "${folder}")
  file(COPY_FILE "${library}" "${folder}/${name}")
  set_runpath("${folder}/${name}" ${runpath})
  add_licence("${library}")
endforeach()
foreach(header ${headers})
  add_licence("${header}")
endforeach()

foreach(program ${programs})
  set_runpath("${program}" $ORIGIN/../lib/shakedown)
endforeach()

# NVIDIA's libraries are not carried. They come from NVIDIA's wheels beside ours in site-packages,
# else from where the build found them, else from the system.
set(module "${prefix}/lib/libshakedown_cuda.so")
if(EXISTS "${module}")
  execute_process(COMMAND ${PATCHELF} --print-rpath "${module}" OUTPUT_VARIABLE built_with
    OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(wheels cu13 cudnn nccl)
  list(TRANSFORM wheels REPLACE ".+" "$ORIGIN/../../nvidia/\\0/lib")
  set_runpath("${module}" $ORIGIN/shakedown ${wheels} ${built_with})

  file(GLOB licence "${cudnn_frontend}/../nvidia_cudnn_frontend-*.dist-info/licenses/LICENSE.txt")
  if(licence)
    file(COPY_FILE "${licence}" "${licences}/cudnn-frontend.txt")
    file(APPEND "${licences}/README.txt" "cudnn_frontend.h: cudnn-frontend.txt\n")
  else()
    add_licence("${cudnn_frontend}/cudnn_frontend.h")
  endif()
endif()
