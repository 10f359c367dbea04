#pragma once

#include <cstdlib>

#include "base/files.h"

namespace shakedown::cuda {

// The folder of this name in the user's cache, which may not exist yet. Empty if they have none.
inline fs::path CacheFolder(const char* name) {
  const auto variable = [](const char* key) {
    const char* const value = std::getenv(key);
    return fs::path(value == nullptr ? "" : value);
  };
  const fs::path cache = variable("XDG_CACHE_HOME");
  if (cache.is_absolute()) return cache / "shakedown" / name;
  const fs::path home = variable("HOME");
  return home.is_absolute() ? home / ".cache/shakedown" / name : fs::path();
}

}  // namespace shakedown::cuda
