
#include "ops/common/cuda/thread_group.cuh"
#include "ops/metric/family.h"

namespace shakedown::cuda {
namespace {

// An element's rank as one integer. A NaN ranks above everything, and of equals the earlier ranks
// higher, so no two in a row are equal and none is zero.
__device__ uint64_t RankOf(float number, int64_t column) {
  // Adding zero turns -0 into +0.
  const uint32_t bits = __float_as_uint(number + 0.0F);
  const uint32_t order = isnan(number) ? ~0U : bits >> 31 != 0 ? ~bits : bits | 1U << 31;
  return uint64_t{order} << 32 | ~static_cast<uint32_t>(column);
}

struct HighestRank {
  using State = uint64_t;
  __device__ static State Identity() { return 0; }
  __device__ static State Combine(State a, State b) { return a > b ? a : b; }
};

// Each of k passes finds the highest rank below the last one found.
template <typename T>
struct TopK {
  Lines lines;
  int64_t k;
  const T* x;
  T* out;
  int64_t* indices;

  __device__ void operator()() const {
    lines.ForEach([&](int64_t row, const Line& line) {
      uint64_t last = 0;
      for (int64_t place = 0; place < k; ++place) {
        last = line.Reduce<HighestRank, kPack<T>>([&](auto at) {
          const auto numbers = at.Load(x);
          return ReducePack<HighestRank>(at.Make([&](int i) {
            const uint64_t rank = RankOf(numbers[i], at.index + i - line.begin);
            return place == 0 || rank < last ? rank : 0;
          }));
        });
        if (line.group.rank() != 0) continue;
        const uint32_t column = ~static_cast<uint32_t>(last);
        indices[row * k + place] = column;
        out[row * k + place] = x[line.begin + column];
      }
    });
  }
};

Launch BindTopK(const Binding& op) {
  const Lines lines(AroundAxis::Of(op.Dims("X"), op.Rank("X") - 1));
  return VisitFloat(op.Type("X").dtype, [&]<typename T>(T) {
    const TopK<T> body{lines, op.Int("k"), op.Data<T>("X"), op.Data<T>("Out"),
                       op.Data<int64_t>("Indices")};
    return BindThreads(Gpu::Of(op), body, lines.threads());
  });
}

bool Supports(const OpView& op) { return NoFloat64(op) && op.Dims("X").back() <= INT32_MAX; }

}  // namespace

void AddTopK(KernelRegistry& kernels) { kernels.Add("top_k", {BindTopK, Supports}); }

}  // namespace shakedown::cuda
