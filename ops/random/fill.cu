#include "ops/random/family.h"
#include "ops/random/stream.h"
#include "runtime/cuda/packs.cuh"

namespace shakedown::cuda {
namespace {

// The same draws as the CPU's, in runtime/cpu/random_fill.cc.
struct Uniform {
  float low;
  float high;

  __device__ float operator()(RandomWords words) const {
    return fmaf(UnitFloat(words.first), high - low, low);
  }
};

struct Normal {
  float mean;
  float deviation;

  __device__ float operator()(RandomWords words) const {
    const float radius = sqrtf(-2 * logf(1 - UnitFloat(words.first)));
    return fmaf(radius * cospif(2 * UnitFloat(words.second)), deviation, mean);
  }
};

template <typename T, typename Distribution>
struct Draw {
  Distribution distribution;
  RandomStream stream;
  T* out;
  int64_t size;

  __device__ void operator()() const {
    const RandomKey key = stream.Key();
    const int64_t first = stream.Global(0);
    ForPacks<kPack<T>>(size, true, [&](auto at) {
      at.Store(out, [&](int i) {
        return distribution(Threefry(key, SplitWords(first + at.index + i)));
      });
    });
  }
};

template <typename Distribution>
Kernel DrawKernel(const char* first_name, const char* second_name) {
  const auto bind = [=](const Binding& op) {
    const Distribution distribution{op.Float(first_name), op.Float(second_name)};
    const RandomStream stream(op, op.Int("seed"));
    return VisitFloat(op.Type("Out").dtype, [&]<typename T>(T) {
      const Draw<T, Distribution> body{distribution, stream, op.Data<T>("Out"), op.Size("Out")};
      return BindPacks<kPack<T>>(op, body, body.size);
    });
  };
  return {bind, NoFloat64};
}

}  // namespace

void AddRandomFills(KernelRegistry& kernels) {
  kernels.Add("uniform_random", DrawKernel<Uniform>("min", "max"));
  kernels.Add("gaussian_random", DrawKernel<Normal>("mean", "std"));
}

}  // namespace shakedown::cuda
