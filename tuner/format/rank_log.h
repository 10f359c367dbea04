#pragma once

#include <string_view>

#include "base/files.h"

namespace shakedown {

std::string LogFileName(int rank);

// One rank's log: each line goes to standard error and to `rank.<rank>.log` in a folder.
class RankLog {
 public:
  RankLog(const fs::path& folder, int rank);

  // A log that cannot be written is no reason to fail a run, so this never throws Error.
  void Line(std::string_view text) const;

 private:
  int rank_;
  Descriptor file_;
};

}  // namespace shakedown
