// Defines two kinds of launch that a CPU kernel may return, so that runtime/launch_fusion.h can
// fuse it with its neighbours. Both are only for fp32 tensors, and both also work unfused.

#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "runtime/parallel.h"

namespace shakedown {

// Works out the elements [begin, end) of a result, on the calling thread.
using RangeWork = std::function<void(int64_t begin, int64_t end)>;

// ParallelFor over floats that each cost `cost` additions. Shares are whole cache lines, so that no
// two threads write to one.
template <typename Body>
void ParallelElements(int64_t count, int64_t cost, const Body& body) {
  constexpr int64_t kLine = 16;
  ParallelFor((count + kLine - 1) / kLine, GrainFor(kLine * cost), [&](int64_t begin, int64_t end) {
    body(begin * kLine, std::min(end * kLine, count));
  });
}

// An element of its result needs only the same element of each operand of the same size.
struct Pointwise {
  int64_t size = 0;
  // The work for an element, in additions.
  int64_t cost = 1;
  RangeWork run;

  void operator()() const { ParallelElements(size, cost, run); }
};

// It finishes its result a range at a time, and hands each to `then` while that is in the cache.
struct Producer {
  const float* result = nullptr;
  int64_t size = 0;
  // `then` may be null.
  std::function<void(const RangeWork* then)> run;

  void operator()() const { run(nullptr); }
};

}  // namespace shakedown
