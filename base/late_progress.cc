#include "base/late_progress.h"

#include <chrono>
#include <utility>

#include "base/progress_bar.h"

namespace shakedown {

LateProgress::LateProgress()
    : thread_([this](const std::stop_token& stop) { ShowUntilStopped(stop); }) {}

void LateProgress::Set(int64_t done, int64_t total, const std::string& status) {
  const std::lock_guard lock(mutex_);
  done_ = done;
  total_ = total;
  status_ = status;
}

void LateProgress::ShowUntilStopped(const std::stop_token& stop) {
  using std::chrono::milliseconds;
  // The pieces of work differ too much to tell the time that is left.
  const ProgressBar bar(INT64_MAX);
  std::condition_variable_any sleeper;
  std::unique_lock lock(mutex_);
  for (milliseconds pause(1000);
       !sleeper.wait_for(lock, stop, pause, [&] { return stop.stop_requested(); });
       pause = milliseconds(bar.redraws() ? 100 : 2000)) {
    if (!status_.empty()) bar.Show(done_, total_, std::exchange(status_, {}));
  }
}

}  // namespace shakedown
