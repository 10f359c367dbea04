#include "base/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>
#include <cstdlib>
#include <iostream>

#include "base/clock.h"

namespace shakedown {
namespace {

std::string Duration(double seconds) {
  return seconds < 90     ? fmt::format("{:.0f} s", seconds)
         : seconds < 5400 ? fmt::format("{:.0f} min", seconds / 60)
                          : fmt::format("{:.1f} h", seconds / 3600);
}

constexpr const char* kClearLine = "\r\x1b[K";

// Whether a line can be drawn over. Those who set NO_COLOR get no escape codes at all.
bool RedrawsLines() {
  const auto value_of = [](const char* name) {
    const char* const value = std::getenv(name);
    return std::string_view(value == nullptr ? "" : value);
  };
  return isatty(STDERR_FILENO) != 0 && value_of("NO_COLOR").empty() && value_of("TERM") != "dumb";
}

}  // namespace

ProgressBar::ProgressBar(int64_t done_before)
    : terminal_(RedrawsLines()), started_at_(Now()), done_before_(done_before) {}

ProgressBar::~ProgressBar() {
  if (terminal_) std::cerr << kClearLine;
}

void ProgressBar::Show(int64_t done, int64_t total, const std::string& status,
                       const std::string& event) const {
  const double left = (Now() - started_at_) * static_cast<double>(total - done) /
                      static_cast<double>(done > done_before_ ? done - done_before_ : 1);
  const std::string counts = fmt::format(
      "{}/{}{}", done, total, done > done_before_ ? ", about " + Duration(left) + " left" : "");
  if (!terminal_) {
    std::cerr << fmt::format("[{}] {}{}{}\n", counts, event, event.empty() ? "" : "; ", status);
    return;
  }
  constexpr int64_t kWidth = 20;
  winsize window{};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
  const std::string line = fmt::format("[{:<{}}] {}; {}", std::string(kWidth * done / total, '#'),
                                       kWidth, counts, status);
  std::cerr << kClearLine << line.substr(0, window.ws_col > 1 ? window.ws_col - 1 : line.size());
}

}  // namespace shakedown
