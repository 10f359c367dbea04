#include "tests/emulator/cudnn/engines.h"

#include <algorithm>
#include <cstdlib>
#include <string>

#include "tests/emulator/cudnn/descriptor.h"
#include "tests/emulator/cudnn/refusal.h"

namespace emulator::cudnn {
namespace {

constexpr int64_t kMaxHeadSize = 256;
constexpr int64_t kVectorBytes = 16;

bool Is16Bit(cudnnDataType_t type) {
  return type == CUDNN_DATA_HALF || type == CUDNN_DATA_BFLOAT16;
}

bool Multiplies(const Operation& op) {
  return op.kind == OpKind::kMatmul || op.kind == OpKind::kAttention;
}

bool AskedToRefuse() {
  const char* list = std::getenv("EMULATOR_REFUSE");
  return list != nullptr && ("," + std::string(list) + ",").find(",cudnn,") != std::string::npos;
}

void RequireConvolutionSupport(const Graph& graph) {
  const Operation& op = graph.operations.front();
  Require(op.convolution.stride.size() == 2, CUDNN_STATUS_NOT_SUPPORTED_SHAPE,
          "only 2-D convolution is modelled");
  const cudnnDataType_t type = op.outputs[0].type;
  for (const auto& [uid, tensor] : graph.tensors) {
    Require(tensor.on_device(), CUDNN_STATUS_NOT_SUPPORTED, tensor.name() + " is not in memory");
    Require(tensor.type == type && (type == CUDNN_DATA_FLOAT || Is16Bit(type)),
            CUDNN_STATUS_NOT_SUPPORTED_DATA_TYPE, "a convolution needs one floating-point type");
  }
}

// Queries, keys, values, the output and their gradients are read and written 16 bytes at a time.
// The real support check lets through strides and alignments that this rules out.
void RequireHeadLayout(const Tensor& tensor, size_t head_axis) {
  const int64_t head_size = tensor.dims[head_axis];
  Require(head_size % 8 == 0 && head_size <= kMaxHeadSize, CUDNN_STATUS_NOT_SUPPORTED_SHAPE,
          tensor.name() + " needs a head size that is a multiple of 8 and at most 256");
  Require(tensor.strides[head_axis] == 1, CUDNN_STATUS_NOT_SUPPORTED_LAYOUT,
          tensor.name() + " needs a stride of 1 within a head");
  for (size_t axis = 0; axis < tensor.dims.size(); ++axis) {
    const int64_t step = tensor.strides[axis] * TypeBytes(tensor.type);
    Require(axis == head_axis || tensor.dims[axis] == 1 || step % kVectorBytes == 0,
            CUDNN_STATUS_NOT_SUPPORTED_LAYOUT,
            tensor.name() + " needs strides of 16-byte multiples");
  }
  Require(tensor.alignment >= kVectorBytes, CUDNN_STATUS_NOT_SUPPORTED_LAYOUT,
          tensor.name() + " needs 16-byte alignment");
}

// Spelled-out attention describes K, and in the backward pass V, already transposed. Those are the
// right-hand sides of the products whose left-hand side is in memory.
bool IsTransposed(const Graph& graph, const Tensor& tensor) {
  return std::ranges::any_of(graph.operations, [&](const Operation& op) {
    return op.kind == OpKind::kMatmul && op.inputs[0].on_device() && op.inputs[1].uid == tensor.uid;
  });
}

// A mask, a bound of the queries for each key, a seed or an offset.
bool IsScoreOperand(const Graph& graph, const Tensor& tensor) {
  return std::ranges::any_of(graph.operations, [&](const Operation& op) {
    return (op.kind == OpKind::kRandomMask ||
            (op.kind == OpKind::kPointwise &&
             (op.pointwise == CUDNN_POINTWISE_ADD || op.compute_type == CUDNN_DATA_BOOLEAN))) &&
           std::ranges::count(op.inputs, tensor) > 0;
  });
}

void RequireAttentionSupport(const Graph& graph) {
  const Tensor& q = Queries(graph);
  Require(q.on_device() && q.dims.size() == 4, CUDNN_STATUS_NOT_SUPPORTED_GRAPH_PATTERN,
          "attention needs queries of four dimensions in memory");
  Require(Is16Bit(q.type), CUDNN_STATUS_NOT_SUPPORTED_DATA_TYPE, "attention needs fp16 or bf16");
  for (const auto& [uid, tensor] : graph.tensors) {
    if (!tensor.on_device() || (Count(tensor.dims) == 1 && tensor.type == CUDNN_DATA_FLOAT) ||
        IsScoreOperand(graph, tensor))
      continue;
    Require(tensor.dims.size() == 4 && tensor.dims[0] == q.dims[0],
            CUDNN_STATUS_NOT_SUPPORTED_SHAPE, tensor.name() + " has another batch size");
    const size_t head_axis = IsTransposed(graph, tensor) ? 2 : 3;
    const bool is_statistic = head_axis == 3 && tensor.dims[3] == 1;
    Require(tensor.type == (is_statistic || graph.IsScratch(tensor) ? CUDNN_DATA_FLOAT : q.type),
            CUDNN_STATUS_NOT_SUPPORTED_DATA_TYPE,
            tensor.name() + " has the wrong type: statistics are fp32, the rest like the queries");
    if (is_statistic) {
      Require(tensor.dims[1] == q.dims[1] && tensor.dims[2] == q.dims[2],
              CUDNN_STATUS_NOT_SUPPORTED_SHAPE, tensor.name() + " needs one value for each query");
    } else {
      RequireHeadLayout(tensor, head_axis);
    }
  }
}

int64_t Padded(int64_t bytes) { return (bytes + 255) / 256 * 256; }

// A client that does not filter by numerical note meets an engine that it did not want first.
std::vector<Engine> ConvolutionEngines(const Operation& op) {
  const int64_t copy = Padded(Count(op.inputs[0].dims) * TypeBytes(op.inputs[0].type));
  const int64_t partial_sums = Padded(Count(op.outputs[0].dims) * int64_t{sizeof(float)});
  const Engine tensor_core{.tensor_core = true, .workspace = copy + 1024};
  const Engine plain{.workspace = 512};
  const Engine fallback{.is_fallback = true};
  if (op.kind != OpKind::kConvBackwardFilter) return {tensor_core, plain, fallback};
  return {{.tensor_core = true, .nondeterministic = true, .workspace = copy + partial_sums},
          tensor_core,
          {.nondeterministic = true, .workspace = partial_sums},
          plain,
          fallback};
}

std::vector<Engine> AttentionEngines(const Graph& graph) {
  Engine engine{.tensor_core = true, .compiled_at_run_time = true, .workspace = 256};
  for (const auto& [uid, tensor] : graph.tensors) {
    if (!graph.IsScratch(tensor)) continue;
    // The frontend puts these in front of the engine's workspace, and adds no padding.
    engine.workspace_alignment = sizeof(float);
    engine.workspace += Padded(2 * SpanBytes(tensor));
    // Unless asked for determinism, it has dQ summed in memory, which real kernels do atomically.
    if (tensor.dims.back() > 1) engine.nondeterministic = true;
  }
  Engine fallback = engine;
  fallback.is_fallback = true;
  fallback.workspace -= 256;
  return {engine, fallback};
}

}  // namespace

std::vector<Engine> EnginesFor(const Graph& graph) {
  if (graph.kind == GraphKind::kConvolution) return ConvolutionEngines(graph.operations.front());
  if (graph.kind == GraphKind::kAttention) return AttentionEngines(graph);
  return {};
}

Engine ChosenEngine(const Descriptor& descriptor) {
  const std::vector<Engine> engines = EnginesFor(*GraphOf(descriptor));
  const auto index = EngineOf(descriptor).Value<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
  Require(index >= 0 && index < std::ssize(engines), CUDNN_STATUS_BAD_PARAM, "no such engine");
  return engines[index];
}

void RequireSupport(const Graph& graph) {
  Require(!AskedToRefuse(), CUDNN_STATUS_NOT_SUPPORTED, "EMULATOR_REFUSE names cudnn");
  Require(graph.kind != GraphKind::kOther, CUDNN_STATUS_NOT_SUPPORTED_GRAPH_PATTERN,
          "only a lone convolution and attention are modelled");
  for (const Operation& op : graph.operations) {
    const bool on_indices =
        op.kind == OpKind::kPointwise &&
        (op.compute_type == CUDNN_DATA_INT32 || op.compute_type == CUDNN_DATA_BOOLEAN);
    Require(op.compute_type == CUDNN_DATA_FLOAT || on_indices, CUDNN_STATUS_NOT_SUPPORTED_DATA_TYPE,
            "the compute type must be fp32");
  }
  for (const auto& [uid, tensor] : graph.tensors) {
    Require(!tensor.on_device() || !OverlapsItself(tensor), CUDNN_STATUS_NOT_SUPPORTED_LAYOUT,
            tensor.name() + " has strides that make its elements overlap");
  }
  if (graph.kind == GraphKind::kConvolution) RequireConvolutionSupport(graph);
  if (graph.kind == GraphKind::kAttention) RequireAttentionSupport(graph);
}

const Tensor& Queries(const Graph& graph) {
  return std::ranges::find_if(graph.operations, Multiplies)->inputs[0];
}

}  // namespace emulator::cudnn
