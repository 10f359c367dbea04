#include "ops/attention/family.h"
#include "runtime/cuda/packs.cuh"

namespace shakedown::cuda {
namespace {

// A thread turns a pack of the first half of a head with the same pack of the second.
template <typename T>
struct Rotate {
  const T* x;            // [batch, positions, heads, 2 * half]
  const float* cosines;  // [positions, half + second]
  const float* sines;
  T* out;
  bool inverse;
  int64_t pairs;
  int64_t positions;
  int64_t heads;
  int64_t turned_heads;
  int64_t half;
  // Where a row of the tables has the entries for a head's second half.
  int64_t second;

  __device__ void operator()() const {
    ForPacks<kPack<T>>(pairs, half % kPack<T> == 0, [&](auto pair) {
      const int64_t head = pair.index / half;
      const bool turns = head % heads < turned_heads;
      if (!turns && out == x) return;
      const auto at = pair.Shifted(head * half);
      const auto low = at.Load(x);
      const auto high = at.Shifted(half).Load(x);
      const auto angle = pair.Shifted(head / heads % positions * (half + second) - head * half);
      const auto turn = [&](auto to, const auto& own, const auto& other, int64_t cosines_at,
                            int64_t sines_at, float sign) {
        const auto cosine = angle.Shifted(cosines_at).Load(cosines);
        const auto sine = angle.Shifted(sines_at).Load(sines);
        to.Store(out, [&](int i) {
          return turns ? own[i] * cosine[i] + other[i] * sine[i] * sign : own[i];
        });
      };
      turn(at, low, high, 0, inverse ? second : 0, inverse ? 1 : -1);
      turn(at.Shifted(half), high, low, second, inverse ? 0 : second, inverse ? -1 : 1);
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
                         op.Bool("inverse"),
                         op.Size("X") / 2,
                         shape[1],
                         shape[2],
                         shape[2] - op.Int("fixed_heads"),
                         shape[3] / 2,
                         op.Dims("Cos")[1] - shape[3] / 2};
    return BindPacks<kPack<T>>(op, body, body.pairs, body.half % kPack<T> == 0);
  });
}

}  // namespace

void AddRotary(KernelRegistry& kernels) {
  kernels.Add("rotary_embedding", {BindRotary, NoFloat64});
}

}  // namespace shakedown::cuda
