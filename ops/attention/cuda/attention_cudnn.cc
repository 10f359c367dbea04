#include "ops/attention/cuda/attention_cudnn.h"

#include "ops/cuda/cudnn_launch.h"

namespace shakedown::cuda {

int64_t CudnnAttentionWorkspace(const OpView& op) {
  const std::optional<CudnnCall> call = AttentionCall(op);
  return call ? call->workspace_bytes : 0;
}

Launch BindCudnnAttention(const Binding& op) {
  const std::optional<CudnnCall> call = AttentionCall(op);
  return call ? BindCudnn(op, *call) : Launch();
}

}  // namespace shakedown::cuda
