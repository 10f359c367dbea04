#include "ops/matmul/family.h"
#include "ops/matmul/gemm_cpu.h"
#include "ops/matmul/matmul.h"
#include "runtime/parallel.h"

namespace shakedown {
namespace {

int64_t WorkspaceBytes(const OpView& op) {
  const MatmulShape shape = MatmulShape::Of(op);
  return ThreadCount() * GemmScratchFloats(shape.m, shape.n, shape.k) * int64_t{sizeof(float)};
}

Launch BindMatmul(const Binding& op) {
  const MatmulShape shape = MatmulShape::Of(op);
  const Gemm first{
      .m = shape.m,
      .n = shape.n,
      .k = shape.k,
      .a = {op.Data("X"), shape.x.back(), shape.transpose_x},
      .b = {op.Data("Y"), shape.y.back(), shape.transpose_y},
      .c = op.Data("Out"),
      .c_stride = shape.n,
      .alpha = shape.alpha,
      .addend = op.Has("Bias") ? Matrix{op.Data("Bias")} : Matrix{op.Data("Addend"), shape.n}};
  const auto gemm_at = [first, batch = shape.batch, x = StridesOf(shape.BatchOf(shape.x)),
                        y = StridesOf(shape.BatchOf(shape.y))](int64_t index) {
    Gemm gemm = first;
    gemm.c += index * gemm.m * gemm.n;
    for (auto dim = std::ssize(batch) - 1; dim >= 0; index /= batch[dim--]) {
      gemm.a.data += index % batch[dim] * x[dim] * gemm.m * gemm.k;
      gemm.b.data += index % batch[dim] * y[dim] * gemm.k * gemm.n;
    }
    return gemm;
  };

  const int64_t count = Elements(shape.batch);
  float* const scratch = op.Workspace();
  const int64_t grain = CeilDiv(CeilDiv(kGemmGrain, shape.m * shape.n), shape.k);
  const int64_t each = GemmScratchFloats(shape.m, shape.n, shape.k);
  return Producer{first.c, op.Size("Out"), [=](const RangeWork* then) {
                    if (count < ThreadCount() || count == 1) {
                      for (int64_t i = 0; i < count; ++i)
                        ParallelGemm(gemm_at(i).Then(then, first.c), scratch);
                      return;
                    }
                    ParallelFor(count, grain, [&](int64_t begin, int64_t end) {
                      for (int64_t i = begin; i < end; ++i)
                        SerialGemm(gemm_at(i).Then(then, first.c), scratch + ThreadIndex() * each);
                    });
                  }};
}

}  // namespace

void AddMatmulCpu(KernelRegistry& kernels) {
  for (const char* name : {"matmul_v2", "matmul", "mul", "fused_matmul"}) {
    kernels.Add(name, {BindMatmul, AllFloat32, WorkspaceBytes});
  }
}

}  // namespace shakedown
