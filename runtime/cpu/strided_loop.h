// Walks a strided shape in runs along its innermost dimension, for CPU kernels that broadcast or
// copy. Each element is in exactly one run, and runs may be visited concurrently.

#pragma once

#include <algorithm>
#include <array>

#include "runtime/parallel.h"
#include "runtime/region.h"

namespace shakedown {

class StridedLoop {
 public:
  using Offsets = StridedShape::Offsets;

  explicit StridedLoop(const StridedShape& shape) : shape_(shape) {}

  // The stride of each operand within a run.
  const Offsets& steps() const { return shape_.strides[0]; }

  // Calls run(offsets, count) for each run, on all threads.
  template <typename Run>
  void ForRuns(const Run& run) const {
    ParallelFor(shape_.elements, kParallelGrain,
                [&](int64_t begin, int64_t end) { ForRunsBetween(begin, end, run); });
  }

  // The same for some of the elements, on the calling thread.
  template <typename Run>
  void ForRunsBetween(int64_t begin, int64_t end, const Run& run) const {
    std::array<int64_t, kMaxRank + 1> index{};
    Offsets offsets{};
    const auto move = [&](int dim, int64_t by) {
      index[dim] += by;
      for (size_t i = 0; i < offsets.size(); ++i) offsets[i] += by * shape_.strides[dim][i];
    };
    for (int64_t dim = 0, rest = begin; rest > 0; rest /= shape_.sizes[dim++]) {
      move(static_cast<int>(dim), rest % shape_.sizes[dim]);
    }
    while (begin < end) {
      const int64_t count = std::min(shape_.sizes[0] - index[0], end - begin);
      run(offsets, count);
      begin += count;
      move(0, count);
      for (int dim = 0; dim < shape_.rank && index[dim] == shape_.sizes[dim]; ++dim) {
        move(dim, -shape_.sizes[dim]);
        move(dim + 1, 1);
      }
    }
  }

 private:
  StridedShape shape_;
};

}  // namespace shakedown
