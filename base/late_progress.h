// Shows the progress of work that is often over at once. Nothing appears in its first second.

#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <string>
#include <thread>

namespace shakedown {

class LateProgress {
 public:
  // It starts a thread.
  LateProgress();

  // Any thread may call it.
  void Set(int64_t done, int64_t total, const std::string& status);

 private:
  void ShowUntilStopped(const std::stop_token& stop);

  std::mutex mutex_;
  int64_t done_ = 0;
  int64_t total_ = 1;
  std::string status_;
  std::jthread thread_;
};

}  // namespace shakedown
