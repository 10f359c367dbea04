#include "ops/attention/family.h"
#include "runtime/cuda/packs.cuh"

namespace shakedown::cuda {
namespace {

// A thread turns a pack of the first half of a head with the same pack of the second.
template <typename T>
struct Rotate {
  const T* x;            // [batch, positions, heads, 2 * half]
  const float* cosines;  // [positions, half]
  const float* sines;
  T* out;
  float direction;
  int64_t pairs;
  int64_t positions;
  int64_t heads;
  int64_t half;

  __device__ void operator()() const {
    ForPacks<kPack<T>>(pairs, half % kPack<T> == 0, [&](auto pair) {
      const int64_t head = pair.index / half;
      const auto low = pair.Shifted(head * half);
      const auto angle = pair.Shifted((head / heads % positions - head) * half);
      const auto first = low.Load(x);
      const auto second = low.Shifted(half).Load(x);
      const auto cosine = angle.Load(cosines);
      const auto sine = angle.Load(sines);
      low.Store(out, [&](int i) { return first[i] * cosine[i] - second[i] * sine[i] * direction; });
      low.Shifted(half).Store(
          out, [&](int i) { return second[i] * cosine[i] + first[i] * sine[i] * direction; });
    });
  }
};

Launch BindRotary(const Binding& op) {
  const Shape& shape = op.Dims("X");
  return VisitFloat(op.Type("X").dtype, [&]<typename T>(T) {
    const Rotate<T> body{op.Data<T>("X"),
                         op.Data("Cos"),
                         op.Data("Sin"),
                         op.Data<T>("Out"),
                         op.Bool("inverse") ? -1.0F : 1.0F,
                         op.Size("X") / 2,
                         shape[1],
                         shape[2],
                         shape[3] / 2};
    return BindPacks<kPack<T>>(op, body, body.pairs, body.half % kPack<T> == 0);
  });
}

}  // namespace

void AddRotary(KernelRegistry& kernels) {
  kernels.Add("rotary_embedding", {BindRotary, NoFloat64});
}

}  // namespace shakedown::cuda
