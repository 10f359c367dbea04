#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "graph/tensor_type.h"
#include "runtime/cpu/parallel.h"
#include "runtime/device.h"

namespace shakedown {

using Strides = std::vector<int64_t>;

// Row-major, in elements. A dimension of one gets stride 0, so that it broadcasts.
Strides StridesOf(const Shape& shape);

// Walks a shape with up to three operands that each have their own strides. Dimensions that all
// operands cross evenly are merged, so runs are as long as they can be.
class StridedLoop {
 public:
  using Offsets = std::array<int64_t, 3>;

  StridedLoop(const Shape& shape, const std::vector<Strides>& operands);

  // The stride of each operand within a run.
  const Offsets& steps() const { return strides_[0]; }

  // Calls run(offsets, count) for each run, on all threads.
  template <typename Run>
  void ForRuns(const Run& run) const {
    ParallelFor(elements_, kParallelGrain, [&](int64_t begin, int64_t end) {
      std::array<int64_t, kMaxRank + 1> index{};
      Offsets offsets{};
      const auto move = [&](int dim, int64_t by) {
        index[dim] += by;
        for (size_t i = 0; i < offsets.size(); ++i) offsets[i] += by * strides_[dim][i];
      };
      for (int64_t dim = 0, rest = begin; rest > 0; rest /= sizes_[dim++]) {
        move(static_cast<int>(dim), rest % sizes_[dim]);
      }
      while (begin < end) {
        const int64_t count = std::min(sizes_[0] - index[0], end - begin);
        run(offsets, count);
        begin += count;
        move(0, count);
        for (int dim = 0; dim < rank_ && index[dim] == sizes_[dim]; ++dim) {
          move(dim, -sizes_[dim]);
          move(dim + 1, 1);
        }
      }
    });
  }

 private:
  // Innermost first.
  int rank_ = 0;
  std::array<int64_t, kMaxRank + 1> sizes_{1};
  std::array<Offsets, kMaxRank + 1> strides_{};
  int64_t elements_;
};

// A region of a tensor: its first element and its strides.
struct Region {
  std::byte* data;
  Strides strides;
};

// Copies a region of the given type to another.
Launch BindStridedCopy(const TensorType& type, const Region& to, const Region& from);

Launch InSequence(std::vector<Launch> launches);

}  // namespace shakedown
