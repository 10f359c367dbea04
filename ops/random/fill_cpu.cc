#include "ops/random/family.h"
#include "ops/random/stream.h"
#include "runtime/cpu/random_fill.h"
#include "runtime/parallel.h"

namespace shakedown {
namespace {

Kernel FillKernel(decltype(&FillUniform) fill, const char* first_name, const char* second_name) {
  const auto bind = [=](const Binding& op) -> Launch {
    const std::span out(op.Data("Out"), op.Size("Out"));
    return [=, stream = RandomStream(op, op.Int("seed")), a = op.Float(first_name),
            b = op.Float(second_name)] {
      ParallelFor(std::ssize(out), GrainFor(8), [&](int64_t begin, int64_t end) {
        fill(stream.Key(), stream.Global(0) + begin, a, b, out.subspan(begin, end - begin));
      });
    };
  };
  return {bind, AllFloat32};
}

}  // namespace

void AddRandomFillsCpu(KernelRegistry& kernels) {
  kernels.Add("uniform_random", FillKernel(FillUniform, "min", "max"));
  kernels.Add("gaussian_random", FillKernel(FillNormal, "mean", "std"));
}

}  // namespace shakedown
