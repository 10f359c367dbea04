#include "dataloader/batch_queue.h"

#include <algorithm>

namespace shakedown {

BatchQueue::BatchQueue(Dataset dataset, int64_t steps)
    : dataset_(std::move(dataset)),
      steps_(steps),
      batch_bytes_(std::max<int64_t>(dataset_.batch_bytes(), 1)),
      capacity_(std::clamp<int64_t>(kMaxBytes / batch_bytes_, 2, kMaxBatches)),
      buffer_(std::min(capacity_, steps) * batch_bytes_),
      thread_(&BatchQueue::Fill, this) {}

BatchQueue::~BatchQueue() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void BatchQueue::Fill() {
  std::unique_lock lock(mutex_);
  while (filled_ < steps_) {
    changed_.wait(lock, [&] { return closing_ || filled_ - popped_ < capacity_; });
    if (closing_) return;
    const int64_t batch = filled_;
    lock.unlock();
    std::exception_ptr failure;
    try {
      dataset_.ReadBatch(batch, Place(batch));
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    failure_ = failure;
    if (!failure) ++filled_;
    changed_.notify_all();
    if (failure) return;
  }
}

const std::byte* BatchQueue::Front() {
  std::unique_lock lock(mutex_);
  if (popped_ == steps_) Fail(ErrorType::kOutOfRange, "all {} batches have been read", steps_);
  changed_.wait(lock, [&] { return filled_ > popped_ || failure_; });
  if (filled_ == popped_) std::rethrow_exception(failure_);
  return Place(popped_);
}

void BatchQueue::Pop() {
  std::unique_lock lock(mutex_);
  ++popped_;
  // Waking the reader costs as much as a small step, so let it refill half the queue at a time.
  const bool half_empty = filled_ - popped_ <= capacity_ / 2;
  lock.unlock();
  if (half_empty) changed_.notify_all();
}

}  // namespace shakedown
