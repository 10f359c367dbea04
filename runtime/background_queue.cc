#include "runtime/background_queue.h"

#include "runtime/parallel.h"

namespace shakedown {

BackgroundQueue::BackgroundQueue(std::function<void(int)> run, size_t most_jobs, bool with_thread)
    : run_(std::move(run)), jobs_(most_jobs) {
  if (with_thread) thread_ = std::thread(&BackgroundQueue::Serve, this);
}

BackgroundQueue::~BackgroundQueue() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void BackgroundQueue::Submit(int job) {
  {
    const std::lock_guard lock(mutex_);
    jobs_[submitted_++ % jobs_.size()] = job;
  }
  changed_.notify_all();
}

int BackgroundQueue::Unfinished(int last) {
  const std::lock_guard lock(mutex_);
  // The caller publishes that it waits for this job before FinishOldest throws, so that a failure
  // is attributed to the right op.
  if (failure_) return jobs_[(ended_ - 1) % jobs_.size()];
  const int oldest = jobs_[ended_ % jobs_.size()];
  return ended_ < submitted_ && oldest <= last ? oldest : -1;
}

void BackgroundQueue::FinishOldest() {
  std::unique_lock lock(mutex_);
  if (running_) {
    changed_.wait(lock, [&, oldest = ended_] { return ended_ > oldest; });
  } else if (ended_ < submitted_ && !failure_) {
    RunOldest(lock);
  }
  if (failure_) std::rethrow_exception(failure_);
}

void BackgroundQueue::RunOldest(std::unique_lock<std::mutex>& lock) {
  running_ = true;
  const int job = jobs_[ended_ % jobs_.size()];
  std::exception_ptr failure;
  lock.unlock();
  try {
    run_(job);
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  failure_ = failure;
  running_ = false;
  ++ended_;
  changed_.notify_all();
}

void BackgroundQueue::Serve() {
  SetThreadCount(1);
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock,
                  [&] { return closing_ || (!running_ && !failure_ && ended_ < submitted_); });
    if (closing_) return;
    RunOldest(lock);
  }
}

}  // namespace shakedown
