#include "tuner/format/rank_log.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

namespace shakedown {

std::string LogFileName(int rank) { return fmt::format("rank.{}.log", rank); }

RankLog::RankLog(const fs::path& folder, int rank) : rank_(rank) {
  // The old one may be a link to somewhere else.
  const fs::path file = folder / LogFileName(rank);
  unlink(file.c_str());
  file_ = Descriptor::Open(file, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_NOFOLLOW);
}

void RankLog::Line(std::string_view text) const {
  // One write a line keeps the lines of several ranks whole.
  fmt::memory_buffer line;
  fmt::format_to(std::back_inserter(line), "[rank {}] {}\n", rank_, text);
  for (const int descriptor : {file_.number(), STDERR_FILENO}) {
    [[maybe_unused]] const ssize_t written = write(descriptor, line.data(), line.size());
  }
}

}  // namespace shakedown
