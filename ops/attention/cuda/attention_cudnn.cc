#include "ops/attention/cuda/attention_cudnn.h"

#include <algorithm>
#include "graph/half_float.h"
#include "ops/attention/attention.h"
#include "ops/common/cuda/fallback.h"
#include "ops/cudnn/cudnn_launch.h"
#include "ops/random/stream.h"

namespace shakedown::cuda {
namespace {

// A deterministic gradient is the default only while its workspace is at most this.
constexpr int64_t kMostDeterministicBytes = int64_t{1} << 30;
// The elements of a mask tensor between two aligned addresses.
constexpr int64_t kMaskPack = kCudnnAlignment / sizeof(float);

// To be deterministic, the engines store the gradient of every score in 16 bits. Otherwise, and on
// some GPUs anyway, they sum that of Q in fp32. Both come in whole tiles, and with a few numbers
// for each query. Grouped heads first get gradients of K and V for each head of Q, on Ampere in
// fp32.
int64_t AttentionGradientWorkspace(const CudnnProblem& problem) {
  constexpr int64_t kTile = 128;
  constexpr int64_t kBytesForQuery = 16;
  const Shape& q = problem.tensors[CudnnProblem::kQ].dims;
  const Shape& k = problem.tensors[CudnnProblem::kK].dims;
  const int64_t row_bytes =
      std::max(problem.deterministic ? 2 * RoundUp(k[2], kTile) : 0, 4 * RoundUp(q[3], kTile));
  const int64_t for_each_head = q[1] == k[1] ? 0 : Elements(Shape{q[0], q[1], k[2], q[3], 8});
  return Elements(Shape{q[0], q[1], RoundUp(q[2], kTile), row_bytes + kBytesForQuery}) +
         for_each_head + kCudnnSlackBytes;
}

// In cuDNN's order of dimensions, for a tensor [batch, positions, heads, width] whose positions are
// `stride` apart.
CudnnTensor HeadsOf(DType dtype, const Shape& shape, int64_t stride) {
  return {
      dtype, {shape[0], shape[2], shape[1], shape[3]}, {shape[1] * stride, shape[3], stride, 1}};
}

void AddScoreOperands(const OpView& op, const AttentionShape& shape, CudnnProblem& problem) {
  using enum CudnnProblem::AttentionTensor;
  auto& operands = problem.score_operands;
  if (op.Has("Mask")) operands[kMask] = Permuted(DType::kFloat32, op.Dims("Mask"));
  if (op.Has("FirstQuery"))
    operands[kFirstQuery] = Permuted(DType::kInt32, {shape.batch, 1, 1, shape.all_keys});
  if (op.Has("EndQuery"))
    operands[kEndQuery] = Permuted(DType::kInt32, {shape.batch, 1, 1, shape.all_keys});
  if (shape.dropout != 0)
    operands[kSeed] = operands[kOffset] = Permuted(DType::kInt64, {1, 1, 1, 1});
}

// The keys that cuDNN is given: those that some query sees, from an aligned place in the masks.
PositionRange KeysGiven(const OpView& op, const AttentionShape& shape) {
  PositionRange keys = shape.KeysSeenBy({0, shape.queries});
  if (HasMaskTensors(op)) keys.begin -= keys.begin % kMaskPack;
  return keys;
}

void NarrowToKeys(const AttentionShape& shape, PositionRange keys, CudnnProblem& problem) {
  using enum CudnnProblem::AttentionTensor;
  for (const size_t position : {kK, kV, kKGrad, kVGrad}) {
    if (position < problem.tensors.size()) problem.tensors[position].dims[2] = keys.size();
  }
  for (auto& [position, tensor] : problem.score_operands) {
    if (position < kSeed) tensor.dims[3] = keys.size();
  }
  const int64_t before = shape.keys_before + keys.begin;
  const int64_t after = shape.keys_after - keys.begin;
  if (before < shape.queries - 1) problem.left_bound = static_cast<int>(before + 1);
  if (after < keys.size() - 1) problem.right_bound = static_cast<int>(after);
  problem.hides_whole_rows = shape.LeavesQueriesWithNoKey();
}

// The call of either pass, from the op of either. Its workspace is the same on every rank.
CudnnCall CallOfPass(const OpView& op, const AttentionShape& shape, bool gradient) {
  const DType dtype = op.Type("Q").dtype;
  const CudnnTensor q = HeadsOf(dtype, op.Dims("Out"), shape.query_stride);
  const CudnnTensor out = HeadsOf(dtype, op.Dims("Out"), shape.out_stride());
  const CudnnTensor k =
      HeadsOf(dtype, {shape.batch, shape.keys, shape.key_heads, shape.width}, shape.key_stride);
  const CudnnTensor statistics =
      Permuted(DType::kFloat32, {shape.batch, shape.heads, shape.queries, 1});
  CudnnCall call{.problem = {.kind = CudnnProblem::Kind::kAttention,
                             .tensors = {q, k, k, out, statistics},
                             .scale = shape.scale,
                             .softcap = shape.softcap,
                             .lowest_masked_score = kLowestMaskedScore,
                             .dropout = shape.dropout},
                 .workspace_bytes = kCudnnSlackBytes};
  CudnnProblem& problem = call.problem;
  AddScoreOperands(op, shape, problem);
  if (gradient) {
    problem.kind = CudnnProblem::Kind::kAttentionGradient;
    problem.tensors.insert(problem.tensors.end(), {out, q, k, k});
    if (!op.Bool("deterministic"))
      problem.deterministic = AttentionGradientWorkspace(problem) <= kMostDeterministicBytes;
    call.workspace_bytes = AttentionGradientWorkspace(problem);
  }
  NarrowToKeys(shape, KeysGiven(op, shape), problem);
  return call;
}

// Blackwell has no deterministic gradient with dropout.
CudnnCall CallForThisGpu(const Binding& op, bool gradient) {
  CudnnCall call = CallOfPass(op, AttentionShape::OfRank(op), gradient);
  if (gradient && call.problem.dropout != 0 && !op.Bool("deterministic") &&
      !CudnnRefusal(op, call).empty())
    call.problem.deterministic = false;
  return call;
}

bool GradientNeedsScores(const OpView& op) {
  return op.Has("Mask") && std::ranges::any_of(op.program().ops, [&](const Op& other) {
           const OpView view(op.program(), other);
           return view.Is(Trait::kAttention) && view.Has("Scores@GRAD") &&
                  view.Int("random_id") == op.Int("random_id");
         });
}

// cuDNN's seed is the number of the step, which it reads at each launch. The offset tells apart the
// runs, the ops, and their shards and micro-batches.
void WriteRandomOffset(const Binding& op) {
  StepState state;
  op.device().Read(std::as_writable_bytes(std::span(&state, 1)),
                   reinterpret_cast<const std::byte*>(op.step_state()));
  const RandomKey key = MakeRandomKey(state.seed, op.Int("random_id"), 0);
  // Philox gives four numbers at a time, and PyTorch's offsets are multiples of four too.
  const int64_t offset =
      4 * RandomIndex(key, AttentionShape::OfRank(op).FirstDraw(RandomStream(op).Global(0)),
                      int64_t{1} << 60);
  op.device().Write(op.storage(), std::as_bytes(std::span(&offset, 1)));
}

// In the order of CudnnProblem::AttentionTensor.
std::vector<std::byte*> AddressesOf(const Binding& op) {
  const AttentionShape shape = AttentionShape::OfRank(op);
  const int64_t first = KeysGiven(op, shape).begin;
  AttentionTensors<uint16_t> t(op, shape);
  const auto advance = [](auto*& data, int64_t elements) {
    if (data != nullptr) data += elements;
  };
  for (uint16_t** const vectors : {&t.k, &t.v, &t.dk, &t.dv})
    advance(*vectors, first * shape.key_stride);
  advance(t.mask, first);
  advance(t.first_query, first);
  advance(t.end_query, first);
  const std::initializer_list<const void*> all = {
      t.q,  t.k,    t.v,           t.out,       t.log_sum_exp,          t.dout,      t.dq, t.dk,
      t.dv, t.mask, t.first_query, t.end_query, &op.step_state()->step, op.storage()};
  std::vector<std::byte*> addresses;
  for (const void* address : all)
    addresses.push_back(static_cast<std::byte*>(const_cast<void*>(address)));
  return addresses;
}

constexpr const char* kLearnedMask = "it is not asked for the gradient of a mask";

}  // namespace

std::string AttentionObstacle(const OpView& op) {
  constexpr int64_t kMostWidth = 256;
  const DType dtype = op.Type("Q").dtype;
  const int64_t width = op.Dims("Q")[3];
  if (!IsHalfPrecision(dtype)) return "its attention takes only bf16 and fp16";
  if (op.Real("dropout_prob") != 0 && op.Bool("portable_dropout")) {
    return "its attention dropout would draw another mask than the CPU does";
  }
  if (width > kMostWidth || width * SizeOf(dtype) % kCudnnAlignment != 0) {
    return fmt::format("its head width must be a multiple of 8 and at most {}, not {}", kMostWidth,
                       width);
  }
  if (op.Int("cp_hop") >= 0 && HasMaskTensors(op) && op.Dims("K")[1] % kMaskPack != 0)
    return fmt::format("its masked blocks of a ring must be multiples of {} keys", kMaskPack);
  return op.Has("Scores@GRAD") ? kLearnedMask : "";
}

std::optional<CudnnCall> AttentionCall(const OpView& op, int64_t position) {
  if (!AttentionObstacle(op).empty()) return std::nullopt;
  return CallOfPass(op, AttentionShape::Of(op, position), op.Has("Out@GRAD"));
}

int64_t CudnnAttentionWorkspace(const OpView& op) {
  const std::optional<CudnnCall> call = AttentionCall(op);
  return call ? call->workspace_bytes : 0;
}

int64_t CudnnAttentionStorage(const OpView& op) {
  return op.Real("dropout_prob") != 0 && AttentionObstacle(op).empty() ? sizeof(int64_t) : 0;
}

Launch BindCudnnAttention(const Binding& op) {
  if (std::string obstacle = AttentionObstacle(op); !obstacle.empty())
    return NotMeantFor("cuDNN", op, std::move(obstacle));
  if (Gpu::Of(op).options().plain_kernels) return TurnedOff("cuDNN", op);
  if (op.Real("dropout_prob") != 0) {
    // Our kernel draws another mask than cuDNN, so one of the two must run both passes.
    if (GradientNeedsScores(op)) return NotMeantFor("cuDNN", op, kLearnedMask);
    for (const bool gradient : {false, true}) {
      std::string refusal = CudnnRefusal(op, CallForThisGpu(op, gradient));
      if (!refusal.empty()) return RefusedBy("cuDNN", op, std::move(refusal));
    }
    WriteRandomOffset(op);
  }
  return BindCudnn(op, CallForThisGpu(op, op.Has("Out@GRAD")), AddressesOf(op));
}

}  // namespace shakedown::cuda
