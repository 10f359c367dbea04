# Builds Shakedown without root. docs/installing.md has the commands.
name: shakedown
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_linux-64=14
  - cmake>=3.25
  - ninja
  - patchelf
  # Version 12 deprecates a conversion to which Debian's version 9 has no alternative.
  - fmt=11
  - libboost-devel
  - libhwy
  - libprotobuf
  - mimalloc
  - nlohmann_json
  # The other builds bring a second thread pool.
  - onednn=3.*=omp*
  - minizip
  - zlib
  - spdlog
  - xxhash
