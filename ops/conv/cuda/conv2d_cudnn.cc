#include "ops/conv/cuda/conv2d_cudnn.h"

#include <algorithm>

#include "ops/cuda/cudnn_launch.h"

namespace shakedown::cuda {
namespace {

std::optional<CudnnCall> CallOf(const OpView& op, ConvPass pass) {
  using enum CudnnProblem::Kind;
  if (pass == ConvPass::kForward) return ConvCall(op, kConv);
  return ConvCall(op, pass == ConvPass::kInputGradient ? kConvInputGradient : kConvFilterGradient);
}

}  // namespace

int64_t CudnnConvWorkspace(const OpView& op) {
  const auto bytes_for = [&](std::string_view output, ConvPass pass) {
    const std::optional<CudnnCall> call = op.Has(output) ? CallOf(op, pass) : std::nullopt;
    return call ? call->workspace_bytes : 0;
  };
  return std::max({bytes_for("Output", ConvPass::kForward),
                   bytes_for("Input@GRAD", ConvPass::kInputGradient),
                   bytes_for("Filter@GRAD", ConvPass::kFilterGradient)});
}

Launch BindCudnnConv(const Binding& op, ConvPass pass) {
  const std::optional<CudnnCall> call = CallOf(op, pass);
  return call ? BindCudnn(op, *call) : Launch();
}

}  // namespace shakedown::cuda
