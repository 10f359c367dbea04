#include "ops/matmul/cuda/matmul_cublas.h"

#include <algorithm>

#include "graph/half_float.h"
#include "ops/common/cuda/fallback.h"
#include "ops/elementwise/family.h"
#include "ops/matmul/cuda/cublas_lt.h"
#include "runtime/cuda/autotuner.h"

namespace shakedown::cuda {
namespace {

constexpr const char* kLibrary = "cuBLASLt";

// cuBLASLt's matrices are column-major, so it sees ours transposed, and computes Out^T = Y^T X^T.
LtMatmul MatmulOf(const Binding& op) {
  const MatmulShape shape = MatmulShape::Of(op);
  const StridedShape stacks = StacksOf(shape);
  const StridedShape::Offsets& strides = stacks.strides[0];
  LtMatmul matmul{.dtype = op.Type("X").dtype,
                  .a = {shape.y.back(), shape.y.end()[-2], strides[1], shape.transpose_y},
                  .b = {shape.x.back(), shape.x.end()[-2], strides[0], shape.transpose_x},
                  .d = {shape.n, shape.m, strides[2]},
                  .batch = stacks.sizes[0],
                  .alpha = shape.alpha,
                  .workspace = {op.Workspace<std::byte>(), size_t(CublasWorkspace(op))}};
  // A call takes one evenly strided dimension, so a batch that broadcasts may need several.
  for (int64_t first = 0; first < stacks.elements; first += matmul.batch) {
    const StridedShape::Offsets offsets = stacks.OffsetsOf(first);
    const auto at = [&](const char* slot, int64_t offset) {
      return op.Data<std::byte>(slot) + offset * SizeOf(matmul.dtype);
    };
    matmul.calls.push_back({at("Y", offsets[1]), at("X", offsets[0]), at("Out", offsets[2])});
  }
  return matmul;
}

bool Follows(const Binding& op, std::string_view name, const Binding& earlier) {
  return op.def().name == name && op.Data<std::byte>("X") == earlier.Data<std::byte>("Out") &&
         op.Size("X") == earlier.Size("Out") && op.Type("X").dtype == earlier.Type("Out").dtype;
}

bool InPlace(const Binding& op) { return op.Data<std::byte>("X") == op.Data<std::byte>("Out"); }

// The matmul's result without the bias is never stored, so the add must have been planned to
// overwrite it in place.
bool AddsBias(const Binding& add, const Binding& matmul, int64_t features) {
  if (!Follows(add, "elementwise_add", matmul) || !InPlace(add)) return false;
  const int64_t axis = add.Int("axis");
  return add.Dims("Y") == Shape{features} && add.Rank("X") > 0 &&
         add.Dims("X").back() == features && (axis == -1 || axis == add.Rank("X") - 1) &&
         !Overlap(add.Bytes("Y"), add.Bytes("Out"));
}

// The epilogue has the tanh form, and a quick tanh that is not good to fp32's last bits.
bool AppliesGelu(const Binding& gelu, const Binding& add, const Binding& matmul) {
  if (!Follows(gelu, "gelu", add) || !gelu.Bool("approximate")) return false;
  if (!IsHalfPrecision(gelu.Type("X").dtype) && !Gpu::Of(gelu).options().tf32) return false;
  // The plan may give its result the bytes of an operand that the matmul has finished with.
  return std::ranges::none_of(std::array{matmul.Bytes("X"), matmul.Bytes("Y"), add.Bytes("Y")},
                              [&](ByteRange read) { return Overlap(read, gelu.Bytes("Out")); });
}

std::string OperandsOf(const Binding& matmul) {
  const MatmulShape shape = MatmulShape::Of(matmul);
  return fmt::format("{}{} times {}{}", ToString(matmul.Type("X")),
                     shape.transpose_x ? " transposed" : "", ToString(matmul.Type("Y")),
                     shape.transpose_y ? " transposed" : "");
}

// The matmul ops[0] with the other ops as its epilogue.
Launch BindWithEpilogue(const LtMatmul& matmul, std::span<const Binding> ops) {
  if (Launch launch = BindLtMatmul(matmul, ops)) return launch;
  return RefusedBy(kLibrary, ops.back(),
                   "it has no algorithm with this epilogue for " + OperandsOf(ops[0]));
}

struct Activations {
  explicit Activations(Gpu& /*gpu*/) { AddActivations(kernels); }

  KernelRegistry kernels{"cuda"};
};

// Fewer algorithms have the GELU epilogue, so it can lose to the best matmul and a second kernel.
bool EpilogueIsFaster(const LtMatmul& activated, const Launch& fused, const Launch& biased,
                      std::span<const Binding> ops) {
  Gpu& gpu = Gpu::Of(ops[0]);
  const Binding& gelu = ops[2];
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

// Room for the partial sums of split-K, up to the 32 MiB that NVIDIA recommends for Hopper.
int64_t CublasWorkspace(const OpView& op) {
  constexpr int64_t kMostParts = 32;
  constexpr int64_t kLeastTermsInPart = 128;
  constexpr int64_t kLeast = 64 << 10;
  constexpr int64_t kMost = 32 << 20;
  const int64_t parts = std::min(CeilDiv(MatmulShape::Of(op).k, kLeastTermsInPart), kMostParts);
  const int64_t bytes = std::min(op.Size("Out"), kMost) * parts * SizeOf(DType::kFloat32);
  return RoundUp(std::min(bytes + kLeast, kMost), kArenaAlignment);
}

Launch BindCublasMatmul(const Binding& op) {
  if (Gpu::Of(op).options().plain_kernels) return TurnedOff(kLibrary, op);
  if (Launch launch = BindLtMatmul(MatmulOf(op), {&op, 1})) return launch;
  return RefusedBy(kLibrary, op, "it has no algorithm for " + OperandsOf(op));
}

// A ReLU is not fused, since nothing says that its epilogue keeps a NaN.
Merged MergeEpilogue(std::span<const Binding> ops) {
  if (ops.size() < 2 || Gpu::Of(ops[0]).options().plain_kernels) return {};
  LtMatmul matmul = MatmulOf(ops[0]);
  if (matmul.batch * std::ssize(matmul.calls) > 1 || !AddsBias(ops[1], ops[0], matmul.d.rows)) {
    return {};
  }
  matmul.bias = ops[1].Data<std::byte>("Y");
  const Launch biased = BindWithEpilogue(matmul, ops.first(2));
  if (!biased) return {};

  // The input is stored in rows of whole groups of 8.
  if (ops.size() > 2 && AppliesGelu(ops[2], ops[1], ops[0]) &&
      (InPlace(ops[2]) || matmul.d.rows % 8 == 0)) {
    LtMatmul activated = matmul;
    activated.gelu = true;
    activated.gelu_input = InPlace(ops[2]) ? nullptr : matmul.calls[0].d;
    activated.calls[0].d = ops[2].Data<std::byte>("Out");
    const Launch fused = BindWithEpilogue(activated, ops.first(3));
    if (fused && EpilogueIsFaster(activated, fused, biased, ops.first(3))) return {3, fused};
  }
  return {2, biased};
}

}  // namespace shakedown::cuda
