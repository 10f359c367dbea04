#include "ops/cuda/cudnn_calls.h"

#include <algorithm>

#include "graph/narrow_float.h"
#include "ops/conv/conv2d.h"

namespace shakedown::cuda {
namespace {

using Kind = CudnnProblem::Kind;

// For the counters, tables of offsets and alignment that engines keep in their workspace.
constexpr int64_t kSlackBytes = 64 << 10;

// `shape` is row-major in memory, and cuDNN's dimension i is its dimension `order[i]`.
CudnnTensor Permuted(DType dtype, const Shape& shape, std::array<int, 4> order = {0, 1, 2, 3}) {
  CudnnTensor tensor{.dtype = dtype};
  for (const int dim : order) {
    tensor.dims.push_back(shape[dim]);
    tensor.strides.push_back(Elements(shape, dim + 1, 4));
  }
  return tensor;
}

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
  if (problem.kind != Kind::kConvFilterGradient) {
    const int64_t result = padded(problem.kind == Kind::kConv ? output : input.dims);
    return copies + std::min(8 * result * SizeOf(DType::kFloat32), kMostBytesOfParts / 4) +
           kSlackBytes;
  }
  const int64_t places = output[0] * output[2] * output[3];
  const int64_t parts = std::min(CeilDiv(places, kLeastPlacesInPart), kMostParts);
  const int64_t part_bytes = padded(filter) * SizeOf(DType::kFloat32);
  return copies + std::min(parts * part_bytes, kMostBytesOfParts) + kSlackBytes;
}

// To be deterministic, the engines store the gradient of every score in 16 bits, or else sum that
// of Q in fp32. Both come in whole tiles, and with a few numbers for each query.
int64_t AttentionGradientWorkspace(const CudnnProblem& problem) {
  constexpr int64_t kTile = 128;
  constexpr int64_t kBytesForQuery = 16;
  const Shape& q = problem.tensors[CudnnProblem::kQ].dims;
  const int64_t keys = problem.tensors[CudnnProblem::kK].dims[2];
  const int64_t row_bytes = std::max(2 * RoundUp(keys, kTile), 4 * RoundUp(q[3], kTile));
  return Elements(Shape{q[0], q[1], RoundUp(q[2], kTile), row_bytes + kBytesForQuery}) +
         kSlackBytes;
}

}  // namespace

std::optional<CudnnCall> ConvCall(const OpView& op, Kind pass) {
  const DType dtype = op.Type("Input").dtype;
  if (dtype != DType::kFloat32 && !IsNarrowFloat(dtype)) return std::nullopt;
  const ConvShape shape = ConvShape::Of(op);
  const auto slots = SlotsOf(op, pass == Kind::kConv                ? ConvPass::kForward
                                 : pass == Kind::kConvInputGradient ? ConvPass::kInputGradient
                                                                    : ConvPass::kFilterGradient);
  CudnnCall call{.problem = {.kind = pass}, .slots = {slots.begin(), slots.end()}};
  CudnnProblem& problem = call.problem;
  // The filter keeps its layout beside NHWC images too: an engine that minds reorders it.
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

std::string AttentionObstacle(const OpView& op) {
  constexpr int64_t kMostWidth = 256;
  const DType dtype = op.Type("Q").dtype;
  const int64_t width = op.Dims("Q")[3];
  if (!IsNarrowFloat(dtype)) return "its attention takes only bf16 and fp16";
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
  CudnnCall call{.problem = {.kind = gradient ? Kind::kAttentionGradient : Kind::kAttention,
                             .causal = op.Bool("causal")},
                 .slots = {"Q", "K", "V", "Out", "LogSumExp"}};
  if (gradient) call.slots.insert(call.slots.end(), {"Out@GRAD", "Q@GRAD", "K@GRAD", "V@GRAD"});
  for (const std::string& slot : call.slots) {
    const auto& [type, dims] = op.Type(slot);
    call.problem.tensors.push_back(slot == "LogSumExp"
                                       ? Permuted(type, {dims[0], dims[1], dims[2], 1})
                                       : Permuted(type, dims, {0, 2, 1, 3}));
  }
  call.workspace_bytes = gradient ? AttentionGradientWorkspace(call.problem) : kSlackBytes;
  return call;
}

}  // namespace shakedown::cuda
