#include "ops/attention/cuda/attention_cudnn.h"

#include <algorithm>
#include "graph/half_float.h"
#include "ops/common/cuda/fallback.h"
#include "ops/cudnn/cudnn_launch.h"

namespace shakedown::cuda {
namespace {

// A deterministic gradient is the default only while its workspace is at most this.
constexpr int64_t kMostDeterministicBytes = int64_t{1} << 30;

// To be deterministic, the engines store the gradient of every score in 16 bits. Otherwise, and on
// some GPUs anyway, they sum that of Q in fp32. Both come in whole tiles, and with a few numbers
// for each query. Grouped heads first get gradients of K and V for each head of Q.
int64_t AttentionGradientWorkspace(const CudnnProblem& problem) {
  constexpr int64_t kTile = 128;
  constexpr int64_t kBytesForQuery = 16;
  const Shape& q = problem.tensors[CudnnProblem::kQ].dims;
  const Shape& k = problem.tensors[CudnnProblem::kK].dims;
  const int64_t row_bytes =
      std::max(problem.deterministic ? 2 * RoundUp(k[2], kTile) : 0, 4 * RoundUp(q[3], kTile));
  const int64_t for_each_head = q[1] == k[1] ? 0 : Elements(Shape{q[0], q[1], k[2], q[3], 4});
  return Elements(Shape{q[0], q[1], RoundUp(q[2], kTile), row_bytes + kBytesForQuery}) +
         for_each_head + kCudnnSlackBytes;
}

}  // namespace

std::string AttentionObstacle(const OpView& op) {
  constexpr int64_t kMostWidth = 256;
  const DType dtype = op.Type("Q").dtype;
  const int64_t width = op.Dims("Q")[3];
  if (!IsHalfPrecision(dtype)) return "its attention takes only bf16 and fp16";
  if (op.Real("dropout_prob") != 0) {
    return "its attention dropout would draw another mask than the CPU does";
  }
  if (width > kMostWidth || width * SizeOf(dtype) % kCudnnAlignment != 0) {
    return fmt::format("its head width must be a multiple of 8 and at most {}, not {}", kMostWidth,
                       width);
  }
  return "";
}

std::optional<CudnnCall> AttentionCall(const OpView& op) {
  if (!AttentionObstacle(op).empty()) return std::nullopt;
  const bool gradient = op.Has("Out@GRAD");
  CudnnCall call{.problem = {.kind = gradient ? CudnnProblem::Kind::kAttentionGradient
                                              : CudnnProblem::Kind::kAttention,
                             .causal = op.Bool("causal")},
                 .slots = {"Q", "K", "V", "Out", "LogSumExp"}};
  if (gradient) call.slots.insert(call.slots.end(), {"Out@GRAD", "Q@GRAD", "K@GRAD", "V@GRAD"});
  for (const std::string& slot : call.slots) {
    const auto& [type, dims] = op.Type(slot);
    call.problem.tensors.push_back(slot == "LogSumExp"
                                       ? Permuted(type, {dims[0], dims[1], dims[2], 1})
                                       : Permuted(type, dims, {0, 2, 1, 3}));
  }
  if (gradient && !op.Bool("deterministic"))
    call.problem.deterministic =
        AttentionGradientWorkspace(call.problem) <= kMostDeterministicBytes;
  call.workspace_bytes = gradient ? AttentionGradientWorkspace(call.problem) : kCudnnSlackBytes;
  return call;
}

int64_t CudnnAttentionWorkspace(const OpView& op) {
  const std::optional<CudnnCall> call = AttentionCall(op);
  return call ? call->workspace_bytes : 0;
}

Launch BindCudnnAttention(const Binding& op) {
  const std::optional<CudnnCall> call = AttentionCall(op);
  return call ? BindCudnn(op, *call) : NotMeantFor("cuDNN", op, AttentionObstacle(op));
}

}  // namespace shakedown::cuda
