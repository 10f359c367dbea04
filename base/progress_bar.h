// Shows progress on standard error. On a terminal it is one line that redraws itself, and elsewhere
// it is a sequence of plain lines.

#pragma once

#include <string>

namespace shakedown {

class ProgressBar {
 public:
  // The time left is judged by what is done from now on.
  explicit ProgressBar(int64_t done_before = 0);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  // `event` is shown only in plain lines.
  void Show(int64_t done, int64_t total, const std::string& status,
            const std::string& event = "") const;
  bool redraws() const { return terminal_; }

 private:
  bool terminal_;
  double started_at_;
  int64_t done_before_;
};

}  // namespace shakedown
