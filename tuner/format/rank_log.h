// A rank's log, `rank.<rank>.log`. Each line starts with "[rank <rank>] ", by which the file is
// recognized as Shakedown's own.

#pragma once

#include <string>
#include "base/log.h"

namespace shakedown {

std::string LogFileName(int rank);

// To standard error alone.
Logger RankConsole(int rank);
// To standard error, and to a new log file in `folder`. A line that cannot be written fails
// nothing.
Logger OpenRankLog(const fs::path& folder, int rank);

}  // namespace shakedown
