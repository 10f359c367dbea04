#include "ops/elementwise/family.h"
#include "runtime/cuda/packs.cuh"

namespace shakedown::cuda {
namespace {

// There may be hundreds of inputs, so their addresses are in the op's storage.
template <typename T>
struct Sum {
  const T* const* inputs;
  int count;
  T* out;
  int64_t size;

  __device__ void operator()() const {
    ForPacks<kPack<T>>(size, true, [&](auto at) {
      auto total = at.Load(inputs[0]);
#pragma unroll 4
      for (int input = 1; input < count; ++input) {
        const auto term = at.Load(inputs[input]);
        total = at.Make([&](int i) { return total[i] + term[i]; });
      }
      at.Store(out, [&](int i) { return total[i]; });
    });
  }
};

Launch BindSum(const Binding& op) {
  std::vector<const void*> inputs(op.Count("X"));
  for (int i = 0; i < op.Count("X"); ++i) inputs[i] = op.Data<void>("X", i);
  op.device().Write(op.storage(), std::as_bytes(std::span(inputs)));
  return VisitFloat(op.Type("X").dtype, [&]<typename T>(T) {
    const Sum<T> body{reinterpret_cast<const T* const*>(op.storage()), op.Count("X"),
                      op.Data<T>("Out"), op.Size("Out")};
    return BindPacks<kPack<T>>(op, body, body.size);
  });
}

}  // namespace

void AddSum(KernelRegistry& kernels) {
  kernels.Add("sum", {.bind = BindSum, .supports = NoFloat64, .storage = [](const OpView& op) {
                        return op.Count("X") * int64_t{sizeof(void*)};
                      }});
}

}  // namespace shakedown::cuda
