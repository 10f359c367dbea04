#include "ops/conv/cuda/conv2d_cudnn.h"

#include <algorithm>

#include "ops/cuda/cudnn_launch.h"
#include "ops/cuda/fallback.h"

namespace shakedown::cuda {
namespace {

std::optional<CudnnCall> CallOf(const OpView& op, ConvPass pass) {
  using enum CudnnProblem::Kind;
  if (pass == ConvPass::kForward) return ConvCall(op, kConv);
  return ConvCall(op, pass == ConvPass::kInputGradient ? kConvInputGradient : kConvFilterGradient);
}

}  // namespace

int64_t CudnnConvWorkspace(const OpView& op) {
  int64_t most = 0;
  for (const ConvPass pass : PassesOf(op)) {
    if (const std::optional<CudnnCall> call = CallOf(op, pass))
      most = std::max(most, call->workspace_bytes);
  }
  return most;
}

Launch BindCudnnConv(const Binding& op, ConvPass pass) {
  const std::optional<CudnnCall> call = CallOf(op, pass);
  return call ? BindCudnn(op, *call)
              : NotMeantFor("cuDNN", op, "it takes only floating-point types");
}

}  // namespace shakedown::cuda
