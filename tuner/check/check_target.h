#pragma once

#include <optional>
#include <vector>

#include "base/error.h"
#include "base/files.h"

namespace shakedown {

// One program that `check` looks at.
struct CheckTarget {
  // A saved trial's folder, a Paddle program or a .pt2 archive, spelled from the path that led to
  // it.
  fs::path path;
  bool is_trial = false;
  // No other program shares its folder, so the weights and data there are its own.
  bool alone = true;
  // Why `path` could not be searched, or that it holds no program.
  std::optional<Error> fault;
};

// What the paths name or hold at any depth, in order and each once. Hidden folders are passed over.
std::vector<CheckTarget> FindTargets(const std::vector<fs::path>& paths);

// Whether `path` is `folder` or lies in it, going by their spelling from the root.
bool IsWithin(const fs::path& path, const fs::path& folder);

}  // namespace shakedown
