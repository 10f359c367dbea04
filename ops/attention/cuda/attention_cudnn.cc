#include "ops/attention/cuda/attention_cudnn.h"

#include "ops/cuda/cudnn_launch.h"
#include "ops/cuda/fallback.h"

namespace shakedown::cuda {

int64_t CudnnAttentionWorkspace(const OpView& op) {
  const std::optional<CudnnCall> call = AttentionCall(op);
  return call ? call->workspace_bytes : 0;
}

Launch BindCudnnAttention(const Binding& op) {
  const std::optional<CudnnCall> call = AttentionCall(op);
  return call ? BindCudnn(op, *call) : NotMeantFor("cuDNN", op, AttentionObstacle(op));
}

}  // namespace shakedown::cuda
