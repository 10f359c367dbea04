#include "tuner/format/rank_log.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

namespace shakedown {

std::string LogFileName(int rank) { return fmt::format("rank.{}.log", rank); }

Logger RankConsole(int rank) { return Logger::Console(fmt::format("[rank {}] ", rank)); }

Logger OpenRankLog(const fs::path& folder, int rank) {
  // The old one may be a link to somewhere else.
  const fs::path file = folder / LogFileName(rank);
  unlink(file.c_str());
  Logger log = RankConsole(rank);
  log.AddFile(Descriptor::Open(file, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_NOFOLLOW));
  return log;
}

}  // namespace shakedown
