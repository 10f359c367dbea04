#include "ops/elementwise/family.h"
#include "runtime/cuda/packs.cuh"

namespace shakedown::cuda {
namespace {

// The addresses of this many inputs are kernel arguments, so that the sums in each micro-batch keep
// nothing in the arena. There may be hundreds more, whose addresses are in the op's storage.
constexpr int kDirectInputs = 8;

template <typename T>
struct Sum {
  std::array<const T*, kDirectInputs> inputs;
  const T* const* more_inputs;
  int count;
  T* out;
  int64_t size;

  __device__ void operator()() const {
    ForPacks<kPack<T>>(size, true, [&](auto at) {
      auto total = at.Load(inputs[0]);
      const auto add = [&](const T* input) {
        const auto term = at.Load(input);
        total = at.Make([&](int i) { return total[i] + term[i]; });
      };
#pragma unroll
      for (int input = 1; input < kDirectInputs; ++input) {
        if (input < count) add(inputs[input]);
      }
#pragma unroll 4
      for (int input = kDirectInputs; input < count; ++input)
        add(more_inputs[input - kDirectInputs]);
      at.Store(out, [&](int i) { return total[i]; });
    });
  }
};

Launch BindSum(const Binding& op) {
  std::vector<const void*> inputs(op.Count("X"));
  for (int i = 0; i < op.Count("X"); ++i) inputs[i] = op.Data<void>("X", i);
  if (inputs.size() > kDirectInputs)
    op.device().Write(op.storage(), std::as_bytes(std::span(inputs).subspan(kDirectInputs)));
  return VisitFloat(op.Type("X").dtype, [&]<typename T>(T) {
    Sum<T> body{{},
                reinterpret_cast<const T* const*>(op.storage()),
                op.Count("X"),
                op.Data<T>("Out"),
                op.Size("Out")};
    for (int i = 0; i < kDirectInputs && i < body.count; ++i) body.inputs[i] = op.Data<T>("X", i);
    return BindPacks<kPack<T>>(op, body, body.size);
  });
}

}  // namespace

void AddSum(KernelRegistry& kernels) {
  kernels.Add("sum", {.bind = BindSum, .supports = NoFloat64, .storage = [](const OpView& op) {
                        const int more = op.Count("X") - kDirectInputs;
                        return more > 0 ? more * int64_t{sizeof(void*)} : 0;
                      }});
}

}  // namespace shakedown::cuda
