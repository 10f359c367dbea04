// Prefetches batches on a background thread, into buffers that are allocated once. One consumer
// takes the batches in order with Front and Pop, and gets any read error from Front.

#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "dataloader/dataset.h"

namespace shakedown {

class BatchQueue {
 public:
  static constexpr const char* kResourceName = "batch queue";
  static constexpr int64_t kMaxBatches = 70;
  // Large batches get fewer buffers, but at least two.
  static constexpr int64_t kMaxBytes = 16 << 20;

  // Reads the batches of steps [0, steps), and no more.
  BatchQueue(Dataset dataset, int64_t steps);
  BatchQueue(const BatchQueue&) = delete;
  BatchQueue& operator=(const BatchQueue&) = delete;
  ~BatchQueue();

  const Dataset& dataset() const { return dataset_; }
  int64_t capacity() const { return capacity_; }

  // Waits for the next batch, which stays valid until Pop. Throws what reading it threw.
  const std::byte* Front();
  void Pop();

 private:
  std::byte* Place(int64_t batch) { return buffer_.data() + batch % capacity_ * batch_bytes_; }
  void Fill();

  const Dataset dataset_;
  const int64_t steps_;
  const int64_t batch_bytes_;
  const int64_t capacity_;
  std::vector<std::byte> buffer_;

  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t filled_ = 0;
  int64_t popped_ = 0;
  bool closing_ = false;
  std::exception_ptr failure_;
  std::thread thread_;
};

}  // namespace shakedown
