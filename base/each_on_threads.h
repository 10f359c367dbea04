// Spreads independent pieces of work, each of milliseconds or more, over a few threads of their
// own.

#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <future>
#include <vector>

namespace shakedown {

// Calls work(i) for each i below `count`, in no order, and throws what a call threw.
inline void EachOnThreads(size_t count, int cores, const std::function<void(size_t)>& work) {
  constexpr int kMostThreads = 8;
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> threads(std::min<size_t>(std::min(cores, kMostThreads), count));
  for (std::future<void>& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      for (size_t i = next++; i < count; i = next++) work(i);
    });
  }
  for (std::future<void>& thread : threads) thread.get();
}

}  // namespace shakedown
