#include "ops/common/indices_cpu.h"
#include "ops/metric/family.h"

namespace shakedown {
namespace {

Launch BindAccuracy(const Binding& op) {
  return [guesses = Indices(op, "Indices"), labels = Indices(op, "Label"),
          accuracy = op.Data("Accuracy"), correct = op.Data<int32_t>("Correct"),
          total = op.Data<int32_t>("Total")] {
    const int64_t k = guesses.size() / labels.size();
    *correct = 0;
    for (int64_t sample = 0; sample < labels.size(); ++sample) {
      bool hit = false;
      for (int64_t i = 0; i < k; ++i) hit |= guesses[sample * k + i] == labels[sample];
      *correct += hit ? 1 : 0;
    }
    *total = static_cast<int32_t>(labels.size());
    *accuracy = static_cast<float>(*correct) / static_cast<float>(*total);
  };
}

}  // namespace

void AddAccuracyCpu(KernelRegistry& kernels) { kernels.Add("accuracy", {BindAccuracy}); }

}  // namespace shakedown
