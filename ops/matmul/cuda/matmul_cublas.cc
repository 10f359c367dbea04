#include "ops/matmul/cuda/matmul_cublas.h"

#include <algorithm>

#include "graph/half_float.h"
#include "ops/common/cuda/fallback.h"
#include "ops/elementwise/family.h"
#include "ops/matmul/cuda/aligned_operands.h"
#include "ops/matmul/cuda/cublas_lt.h"
#include "runtime/cuda/autotuner.h"

namespace shakedown::cuda {
namespace {

constexpr const char* kLibrary = "cuBLASLt";

// Room for the partial sums of split-K, up to the 32 MiB that NVIDIA recommends for Hopper.
int64_t LibraryWorkspace(const OpView& op) {
  constexpr int64_t kMostParts = 32;
  constexpr int64_t kLeastTermsInPart = 128;
  constexpr int64_t kLeast = 64 << 10;
  constexpr int64_t kMost = 32 << 20;
  const int64_t parts = std::min(CeilDiv(MatmulShape::Of(op).k, kLeastTermsInPart), kMostParts);
  const int64_t bytes = std::min(op.Size("Out"), kMost) * parts * SizeOf(DType::kFloat32);
  return RoundUp(std::min(bytes + kLeast, kMost), kArenaAlignment);
}

AlignedOperands AlignedOperandsOf(const Binding& op) {
  return {op, op.Workspace<std::byte>() + LibraryWorkspace(op)};
}

// cuBLASLt's matrices are column-major, so it sees ours transposed, and computes Out^T = Y^T X^T.
LtMatmul MatmulOf(const Binding& op, const AlignedOperands& operands) {
  const MatmulShape& shape = operands.shape;
  const StridedShape stacks = StacksOf(shape);
  const StridedShape::Offsets& strides = stacks.strides[0];
  LtMatmul matmul{.dtype = op.Type("X").dtype,
                  .result_dtype = op.Type("Out").dtype,
                  .a = {shape.y.back(), shape.y.end()[-2], strides[1], shape.transpose_y},
                  .b = {shape.x.back(), shape.x.end()[-2], strides[0], shape.transpose_x},
                  .d = {shape.n, shape.m, strides[2]},
                  .batch = stacks.sizes[0],
                  .alpha = shape.alpha,
                  .workspace = {op.Workspace<std::byte>(), size_t(LibraryWorkspace(op))},
                  .bias = operands.bias};
  // A call takes one evenly strided dimension, so a batch that broadcasts may need several.
  for (int64_t first = 0; first < stacks.elements; first += matmul.batch) {
    const StridedShape::Offsets offsets = stacks.OffsetsOf(first);
    const int64_t size = SizeOf(matmul.dtype);
    // Only a single matrix has an addend or a result of another type.
    matmul.calls.push_back({operands.y + offsets[1] * size, operands.x + offsets[0] * size,
                            operands.out + offsets[2] * size, operands.addend});
  }
  return matmul;
}

bool Follows(const Binding& op, std::string_view name, const Binding& earlier) {
  return op.def().name == name && op.Data<std::byte>("X") == earlier.Data<std::byte>("Out") &&
         op.Size("X") == earlier.Size("Out") && op.Type("X").dtype == earlier.Type("Out").dtype;
}

bool InPlace(const Binding& op) { return op.Data<std::byte>("X") == op.Data<std::byte>("Out"); }

// The epilogue has the tanh form, and a quick tanh that is not good to fp32's last bits.
bool AppliesGelu(const Binding& gelu, const Binding& matmul) {
  if (!Follows(gelu, "gelu", matmul) || !gelu.Bool("approximate")) return false;
  if (!IsHalfPrecision(gelu.Type("X").dtype) && !Gpu::Of(gelu).options().tf32) return false;
  // The plan may give its result the bytes of an operand that the matmul has finished with.
  return std::ranges::none_of(
      std::array{matmul.Bytes("X"), matmul.Bytes("Y"), matmul.Bytes("Bias")},
      [&](ByteRange read) { return Overlap(read, gelu.Bytes("Out")); });
}

std::string OperandsOf(const Binding& matmul) {
  const MatmulShape shape = MatmulShape::Of(matmul);
  return fmt::format("{}{} times {}{}", ToString(matmul.Type("X")),
                     shape.transpose_x ? " transposed" : "", ToString(matmul.Type("Y")),
                     shape.transpose_y ? " transposed" : "");
}

struct Activations {
  explicit Activations(Gpu& /*gpu*/) { AddActivations(kernels); }

  KernelRegistry kernels{"cuda"};
};

// Fewer algorithms have the GELU epilogue, so it can lose to the best matmul and a second kernel.
bool EpilogueIsFaster(const LtMatmul& activated, const Launch& fused, const Launch& biased,
                      std::span<const Binding> ops) {
  Gpu& gpu = Gpu::Of(ops[0]);
  const Binding& gelu = ops[1];
  const Launch apart = gpu.Shared<Activations>().kernels.Choose(gelu).bind(gelu);
  return gpu.Shared<Autotuner>().Choose(
             "GELU after " + KeyOf(gpu, activated),
             {{"epilogue", fused}, {"separate kernel", InSequence({biased, apart})}}, ops) == 0;
}

}  // namespace

StridedShape StacksOf(const MatmulShape& shape) {
  const auto strides = [](const Shape& batch, int64_t matrix) {
    Strides scaled = StridesOf(batch);
    for (int64_t& stride : scaled) stride *= matrix;
    return scaled;
  };
  return {shape.batch,
          {strides(shape.BatchOf(shape.x), shape.m * shape.k),
           strides(shape.BatchOf(shape.y), shape.k * shape.n),
           strides(shape.batch, shape.m * shape.n)}};
}

int64_t CublasWorkspace(const OpView& op) {
  return LibraryWorkspace(op) + AlignedOperands::BytesOf(op);
}

Launch BindCublasMatmul(const Binding& op) {
  if (Gpu::Of(op).options().plain_kernels) return TurnedOff(kLibrary, op);
  AlignedOperands operands = AlignedOperandsOf(op);
  Launch launch = BindLtMatmul(MatmulOf(op, operands), {&op, 1});
  if (!launch) {
    return RefusedBy(kLibrary, op,
                     fmt::format("it has no algorithm {}for {}",
                                 op.Has("Bias") ? "with a bias " : "", OperandsOf(op)));
  }
  operands.before.push_back(std::move(launch));
  std::ranges::move(operands.after, std::back_inserter(operands.before));
  return InSequence(std::move(operands.before));
}

// A ReLU is not fused, since nothing says that its epilogue keeps a NaN.
Merged MergeEpilogue(std::span<const Binding> ops) {
  if (ops.size() < 2 || Gpu::Of(ops[0]).options().plain_kernels || !ops[0].Has("Bias") ||
      AlignedOperands::BytesOf(ops[0]) > 0 || !AppliesGelu(ops[1], ops[0]))
    return {};
  const LtMatmul matmul = MatmulOf(ops[0], AlignedOperandsOf(ops[0]));
  // The input is stored in rows of whole groups of 8.
  if (!InPlace(ops[1]) && matmul.d.rows % 8 != 0) return {};
  LtMatmul activated = matmul;
  activated.gelu = true;
  activated.gelu_input = InPlace(ops[1]) ? nullptr : matmul.calls[0].d;
  activated.calls[0].d = ops[1].Data<std::byte>("Out");
  const Launch biased = BindLtMatmul(matmul, ops.first(1));
  const Launch fused = biased ? BindLtMatmul(activated, ops.first(2)) : Launch();
  return fused && EpilogueIsFaster(activated, fused, biased, ops.first(2)) ? Merged{2, fused}
                                                                           : Merged();
}

}  // namespace shakedown::cuda
