#include "ops/conv/cuda/conv2d_cudnn.h"

#include <algorithm>

#include "graph/half_float.h"
#include "ops/common/cuda/fallback.h"
#include "ops/cudnn/cudnn_launch.h"

namespace shakedown::cuda {
namespace {

CudnnTensor TensorOf(DType dtype, const Images& images) {
  return images.channels_last ? Permuted(dtype, images.shape(), {0, 3, 1, 2})
                              : Permuted(dtype, images.shape());
}

// The fast engines copy each tensor to the layout that they want, with its channels padded to
// whole vectors. A small result is also summed in parts, which are kept apart in fp32; a filter's
// gradient in many.
int64_t ConvWorkspace(const CudnnProblem& problem) {
  constexpr int64_t kVector = 8;
  constexpr int64_t kMostParts = 256;
  constexpr int64_t kLeastPlacesInPart = 32;
  constexpr int64_t kMostBytesOfParts = 32 << 20;
  const auto padded = [](const Shape& dims) {
    return dims[0] * RoundUp(dims[1], kVector) * dims[2] * dims[3];
  };
  const CudnnTensor& input = problem.tensors[CudnnProblem::kInput];
  const Shape& output = problem.tensors[CudnnProblem::kOutput].dims;
  Shape filter = problem.tensors[CudnnProblem::kFilter].dims;
  filter[0] = RoundUp(filter[0], kVector);

  const int64_t copies =
      (padded(input.dims) + padded(filter) + padded(output)) * SizeOf(input.dtype);
  if (problem.kind != CudnnProblem::Kind::kConvFilterGradient) {
    const int64_t result = padded(problem.kind == CudnnProblem::Kind::kConv ? output : input.dims);
    return copies + std::min(8 * result * SizeOf(DType::kFloat32), kMostBytesOfParts / 4) +
           kCudnnSlackBytes;
  }
  const int64_t places = output[0] * output[2] * output[3];
  const int64_t parts = std::min(CeilDiv(places, kLeastPlacesInPart), kMostParts);
  const int64_t part_bytes = padded(filter) * SizeOf(DType::kFloat32);
  return copies + std::min(parts * part_bytes, kMostBytesOfParts) + kCudnnSlackBytes;
}

std::optional<CudnnCall> CallOf(const OpView& op, ConvPass pass) {
  using enum CudnnProblem::Kind;
  if (pass == ConvPass::kForward) return ConvCall(op, kConv);
  return ConvCall(op, pass == ConvPass::kInputGradient ? kConvInputGradient : kConvFilterGradient);
}

}  // namespace

std::optional<CudnnCall> ConvCall(const OpView& op, CudnnProblem::Kind pass) {
  const DType dtype = op.Type("Input").dtype;
  if (dtype != DType::kFloat32 && !IsHalfPrecision(dtype)) return std::nullopt;
  const ConvShape shape = ConvShape::Of(op);
  const auto slots =
      SlotsOf(op, pass == CudnnProblem::Kind::kConv                ? ConvPass::kForward
                  : pass == CudnnProblem::Kind::kConvInputGradient ? ConvPass::kInputGradient
                                                                   : ConvPass::kFilterGradient);
  CudnnCall call{.problem = {.kind = pass}, .slots = {slots.begin(), slots.end()}};
  CudnnProblem& problem = call.problem;
  // The filter keeps its layout beside NHWC images too: an engine that needs another layout
  // reorders it.
  problem.tensors = {TensorOf(dtype, shape.input), Permuted(dtype, op.Dims("Filter")),
                     TensorOf(dtype, shape.output)};
  for (const Slide& slide : shape.slides) {
    problem.pad_before.push_back(slide.pad_before);
    problem.pad_after.push_back(slide.pad_after);
    problem.stride.push_back(slide.stride);
    problem.dilation.push_back(slide.dilation);
  }
  call.workspace_bytes = ConvWorkspace(problem);
  return call;
}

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
