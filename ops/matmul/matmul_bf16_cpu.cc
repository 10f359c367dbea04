// Matmuls on the processor's bf16 instructions, which take two neighbours along k at a time.
#include "ops/matmul/family.h"
#include "ops/matmul/gemm_cpu.h"
#include "ops/matmul/matmul.h"
#include "runtime/cpu/half_conversions.h"
#include "runtime/cpu/upcast_kernels.h"
#include "runtime/parallel.h"

namespace shakedown {
namespace {

bool TakesPairs(const OpView& op) {
  if (op.Type("X").dtype != DType::kBFloat16 || !HasBFloat16Gemm()) return false;
  const MatmulShape shape = MatmulShape::Of(op);
  return Elements(shape.batch) == 1 && shape.k % 2 == 0;
}

int64_t RoomAsFloats(const OpView& op, const char* slot) {
  if (!op.Has(slot) || op.Type(slot).dtype == DType::kFloat32) return 0;
  return RoundUp(op.Size(slot) * int64_t{sizeof(float)}, kArenaAlignment);
}

// As much as the upcasting kernel takes, so that a memory plan is the same on every processor.
int64_t PairsWorkspace(const OpView& op) {
  const MatmulShape shape = MatmulShape::Of(op);
  return RoomAsFloats(op, "X") + RoomAsFloats(op, "Y") + RoomAsFloats(op, "Out") +
         RoomAsFloats(op, "Bias") + RoomAsFloats(op, "Addend") +
         ThreadCount() * GemmScratchFloats(shape.m, shape.n, shape.k) * int64_t{sizeof(float)};
}

// Turns a matrix [k, columns] into [k / 2, columns] of pairs.
Launch BindPairing(const uint16_t* from, uint32_t* to, int64_t k, int64_t columns) {
  return [=] {
    ParallelFor(k / 2, GrainFor(columns), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const uint16_t* const first = from + 2 * row * columns;
        PairRanges(first, first + columns, to + row * columns, columns);
      }
    });
  };
}

Launch BindPairGemm(const Binding& op) {
  const MatmulShape shape = MatmulShape::Of(op);
  auto* free = op.Workspace<std::byte>();
  const auto take = [&](const char* slot) {
    return reinterpret_cast<float*>(std::exchange(free, free + RoomAsFloats(op, slot)));
  };
  std::vector<Launch> launches;
  // An operand whose rows run along k is in pairs as it lies.
  const auto operand = [&](const char* slot, bool along_k, int64_t other, bool transposed) {
    float* const room = take(slot);
    if (along_k) return Matrix{op.Data(slot), shape.k / 2, transposed};
    launches.push_back(
        BindPairing(op.Data<uint16_t>(slot), reinterpret_cast<uint32_t*>(room), shape.k, other));
    return Matrix{room, other, transposed};
  };
  const bool rounds = op.Type("Out").dtype != DType::kFloat32;
  const char* const added = op.Has("Bias") ? "Bias" : "Addend";
  float* const addend = rounds && op.Has(added) ? take(added) : op.Data(added);
  if (rounds && op.Has(added))
    launches.push_back(
        BindConversion(DType::kBFloat16, op.Data<uint16_t>(added), addend, op.Size(added), false));
  const Gemm gemm{.m = shape.m,
                  .n = shape.n,
                  .k = shape.k / 2,
                  .a = operand("X", !shape.transpose_x, shape.m, shape.transpose_x),
                  .b = operand("Y", shape.transpose_y, shape.n, shape.transpose_y),
                  .c = rounds ? take("Out") : op.Data("Out"),
                  .c_stride = shape.n,
                  .alpha = shape.alpha,
                  .in_pairs = true,
                  .addend = {addend, op.Has("Bias") ? 0 : shape.n}};
  const RangeWork half = [sums = gemm.c, out = op.Data<uint16_t>("Out")](int64_t begin,
                                                                         int64_t end) {
    DowncastRange(DType::kBFloat16, sums + begin, out + begin, end - begin);
  };
  launches.emplace_back([gemm, half, rounds, scratch = reinterpret_cast<float*>(free)] {
    ParallelGemm(gemm.Then(rounds ? &half : nullptr, gemm.c), scratch);
  });
  return InSequence(std::move(launches));
}

}  // namespace

void AddMatmulBFloat16Cpu(KernelRegistry& kernels) {
  for (const char* name : {"matmul_v2", "matmul", "mul", "fused_matmul"}) {
    kernels.Add(name, {BindPairGemm, TakesPairs, PairsWorkspace});
  }
}

}  // namespace shakedown
