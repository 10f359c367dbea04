
#include "ops/common/cuda/any_tensor.cuh"
#include "ops/common/cuda/thread_group.cuh"
#include "ops/metric/family.h"

namespace shakedown::cuda {
namespace {

struct CountReducer {
  using State = int32_t;
  __device__ static State Identity() { return 0; }
  __device__ static State Combine(State a, State b) { return a + b; }
};

// One block.
struct Accuracy {
  AnyTensor guesses;
  AnyTensor labels;
  int64_t samples;
  int64_t k;
  float* accuracy;
  int32_t* correct;
  int32_t* total;

  __device__ void operator()() const {
    int32_t hits = 0;
    ForEach(samples, [&](int64_t sample) {
      const auto label = labels.Get<int64_t>(sample);
      bool hit = false;
      for (int64_t i = 0; i < k; ++i) hit |= guesses.Get<int64_t>(sample * k + i) == label;
      hits += hit ? 1 : 0;
    });
    hits = ThreadGroup{kThreads}.Reduce<CountReducer>(hits);
    if (threadIdx.x != 0) return;
    *correct = hits;
    *total = static_cast<int32_t>(samples);
    *accuracy = static_cast<float>(hits) / static_cast<float>(samples);
  }
};

Launch BindAccuracy(const Binding& op) {
  const Accuracy body{{op, "Indices"},          {op, "Label"},       op.Size("Label"),
                      op.Dims("Indices")[1],    op.Data("Accuracy"), op.Data<int32_t>("Correct"),
                      op.Data<int32_t>("Total")};
  return BindBlocks(Gpu::Of(op), body, 1);
}

}  // namespace

void AddAccuracy(KernelRegistry& kernels) { kernels.Add("accuracy", {BindAccuracy}); }

}  // namespace shakedown::cuda
