// Locates the files of a saved trial, given its folder or one of its contexts. A missing or damaged
// context is no error here, and is reported by whoever opens it next.

#pragma once

#include <vector>

#include "base/files.h"

namespace shakedown {

struct SavedTrial {
  fs::path folder;
  // By rank. They may be missing or damaged; running them reports that.
  std::vector<fs::path> contexts;
  // Where a run in place would have put its result. Empty if there is no such trial.
  fs::path recorded_result;
  // The rank whose context was named, or 0.
  int named_rank = 0;
  int reporting_rank = 0;

  // All of it that exists or might: contexts, data, weights, result and logs.
  std::vector<fs::path> files;

  // `path` is the trial's folder or one of its contexts.
  static SavedTrial Find(const fs::path& path);
};

}  // namespace shakedown
