#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/device.h"

namespace shakedown {

// Runs a step's collectives in order while the host goes on computing. A job is a task's index.
class BackgroundQueue {
 public:
  // Without a thread, a job runs only once it is awaited. No step has more than `most_jobs`.
  BackgroundQueue(std::function<void(int)> run, size_t most_jobs, bool with_thread);
  BackgroundQueue(const BackgroundQueue&) = delete;
  BackgroundQueue& operator=(const BackgroundQueue&) = delete;
  ~BackgroundQueue();

  void Submit(int job);
  // The oldest job that has not ended, if it is not past `last`; else -1.
  int Unfinished(int last);
  // Waits for the oldest job, which runs here if it has not begun. Throws what a job threw.
  void FinishOldest();

 private:
  void RunOldest(std::unique_lock<std::mutex>& lock);
  void Serve();

  std::function<void(int)> run_;
  std::vector<int> jobs_;
  size_t submitted_ = 0;
  size_t ended_ = 0;
  bool running_ = false;
  bool closing_ = false;
  std::exception_ptr failure_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::thread thread_;
};

}  // namespace shakedown
