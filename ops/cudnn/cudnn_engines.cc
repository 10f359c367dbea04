#include "ops/cudnn/cudnn_engines.h"

#include <cudnn.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "ops/cudnn/cudnn_status.h"

namespace shakedown::cuda {
namespace {

using Descriptor = std::shared_ptr<void>;
using Attribute = cudnnBackendAttributeName_t;
using AttributeType = cudnnBackendAttributeType_t;

// An engine's workspace follows the graph's scratch memory, and is aligned as an allocation is.
int64_t WorkspaceOffset(const BuiltGraph& graph) { return RoundUp(graph.scratch_bytes, 256); }

Descriptor Create(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t descriptor = nullptr;
  CheckCudnn(cudnnBackendCreateDescriptor(type, &descriptor), "creating a descriptor");
  return {descriptor, cudnnBackendDestroyDescriptor};
}

void Set(const Descriptor& of, Attribute name, AttributeType type, const void* values,
         size_t count = 1) {
  CheckCudnn(cudnnBackendSetAttribute(of.get(), name, type, static_cast<int64_t>(count), values),
             "setting an attribute");
}

void SetDescriptor(const Descriptor& of, Attribute name, void* value) {
  Set(of, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, &value);
}

// Returns how many values there are.
int64_t Get(const Descriptor& of, Attribute name, AttributeType type, void* values, int64_t most) {
  int64_t count = 0;
  CheckCudnn(cudnnBackendGetAttribute(of.get(), name, type, most, &count, values),
             "reading an attribute");
  return count;
}

int64_t GetInt(const Descriptor& of, Attribute name) {
  int64_t value = 0;
  Get(of, name, CUDNN_TYPE_INT64, &value, 1);
  return value;
}

// The library fills in descriptors that the caller has made.
std::vector<Descriptor> GetDescriptors(const Descriptor& of, Attribute name,
                                       cudnnBackendDescriptorType_t type, int64_t most) {
  if (most == 0) return {};
  std::vector<Descriptor> descriptors;
  std::vector<void*> pointers;
  for (int64_t i = 0; i < most; ++i)
    pointers.push_back(descriptors.emplace_back(Create(type)).get());
  const int64_t count = Get(of, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, pointers.data(), most);
  descriptors.resize(std::min(count, most));
  return descriptors;
}

// Whether the strides put the elements side by side, in some order of the dimensions. Gaps are
// allowed if they are multiples of `gap` elements, unless that is 0.
bool IsDense(const CudnnTensor& tensor, int64_t gap) {
  std::array<int, 4> order = {0, 1, 2, 3};
  std::ranges::sort(order, {}, [&](int dim) { return tensor.strides[dim]; });
  int64_t next = 1;
  for (const int dim : order) {
    if (tensor.dims[dim] == 1) continue;
    const int64_t extra = tensor.strides[dim] - next;
    if (extra < 0 || (gap == 0 ? extra : extra % gap) != 0) return false;
    next = tensor.strides[dim] * tensor.dims[dim];
  }
  return true;
}

// The library accepts rows that overlap or are misaligned, and statistics of any type.
void CheckTensors(const CudnnProblem& problem) {
  for (size_t i = 0; i < problem.tensors.size(); ++i) {
    const CudnnTensor& tensor = problem.tensors[i];
    const bool statistics = problem.is_attention() && i == CudnnProblem::kLogSumExp;
    const auto require = [&](bool condition, std::string_view fault) {
      if (condition) return;
      Fail(ErrorType::kExternal, "tensor {} of cuDNN's {} {}", i, ToString(problem), fault);
    };
    require(tensor.dims.size() == 4 && tensor.strides.size() == 4, "does not have rank 4");
    const bool holds_heads = problem.is_attention() && !statistics;
    require(IsDense(tensor, holds_heads ? kCudnnAlignment / SizeOf(tensor.dtype) : 0),
            "has gaps or overlaps");
    require(tensor.dtype == (statistics ? DType::kFloat32 : problem.tensors[0].dtype),
            "has the wrong type");
    if (holds_heads) {
      require(
          tensor.strides[3] == 1 && tensor.dims[3] * SizeOf(tensor.dtype) % kCudnnAlignment == 0,
          "has misaligned rows");
    }
  }
}

std::vector<Descriptor> AskHeuristics(const BuiltGraph& graph, const CudnnTarget& target,
                                      cudnnBackendHeurMode_t mode) {
  Descriptor device;
  const Descriptor heuristics = Create(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  SetDescriptor(heuristics, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph.operation_graph);
  Set(heuristics, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &mode);
  if (!target.handle) {
    device = Create(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
    Set(device, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
        target.properties.data(), target.properties.size());
    CheckCudnn(cudnnBackendFinalize(device.get()), "reading a GPU's properties");
    SetDescriptor(heuristics, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, device.get());
  }
  constexpr std::string_view kDoing = "listing engines";
  int64_t count = 0;
  if (!CudnnSupports(cudnnBackendFinalize(heuristics.get()), kDoing) ||
      !CudnnSupports(cudnnBackendGetAttribute(heuristics.get(), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                              CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &count, nullptr),
                     kDoing)) {
    return {};
  }
  return GetDescriptors(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                        CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count);
}

std::vector<Descriptor> Configurations(const BuiltGraph& graph, const CudnnTarget& target) {
  if (graph.prescribed_engine != nullptr) return {Descriptor(graph.owner, graph.prescribed_engine)};
  std::vector<Descriptor> all = AskHeuristics(graph, target, CUDNN_HEUR_MODE_A);
  std::ranges::move(AskHeuristics(graph, target, CUDNN_HEUR_MODE_FALLBACK), back_inserter(all));
  return all;
}

// No note says TF32: it is what tensor cores do to fp32 inputs.
bool HasAcceptableNumerics(const Descriptor& engine, bool tensor_cores, bool deterministic) {
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
  const int64_t count = Get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                            notes.data(), std::ssize(notes));
  return std::none_of(notes.begin(), notes.begin() + std::min(count, std::ssize(notes)),
                      [&](auto note) {
                        return (note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC && deterministic) ||
                               note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
                               (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && !tensor_cores);
                      });
}

std::string NameOf(const Descriptor& engine, const Descriptor& configuration) {
  std::vector<std::pair<int, int64_t>> knobs;
  for (const Descriptor& knob :
       GetDescriptors(configuration, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                      CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, CUDNN_KNOB_TYPE_COUNTS)) {
    cudnnBackendKnobType_t type{};
    Get(knob, CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, &type, 1);
    knobs.emplace_back(type, GetInt(knob, CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE));
  }
  std::ranges::sort(knobs);
  std::string name = fmt::format("eng{}", GetInt(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX));
  for (const auto& [type, value] : knobs) name += fmt::format(" k{}={}", type, value);
  return name;
}

void* Aligned(std::byte* address, int64_t alignment = kCudnnAlignment) {
  if (address == nullptr || reinterpret_cast<uintptr_t>(address) % alignment != 0) {
    Fail(ErrorType::kExternal, "cuDNN needs its tensors at multiples of {} bytes, not at {}",
         alignment, fmt::ptr(address));
  }
  return address;
}

}  // namespace

std::string ToString(const CudnnProblem& problem) {
  constexpr std::array<std::string_view, 5> kKinds = {"convolution", "convolution input gradient",
                                                      "convolution filter gradient", "attention",
                                                      "attention gradient"};
  std::string text(kKinds.at(static_cast<size_t>(problem.kind)));
  for (const CudnnTensor& tensor : problem.tensors) {
    text += fmt::format(" {}{}/{}", Name(tensor.dtype), shakedown::ToString(tensor.dims),
                        fmt::join(tensor.strides, ","));
  }
  if (!problem.deterministic) text += " nondeterministic";
  if (problem.is_attention()) {
    constexpr std::array kOperands = {"mask", "first queries", "end queries", "seed", "offset"};
    for (const auto& [position, tensor] : problem.score_operands) {
      text += fmt::format(" {} {}/{}", kOperands.at(position - CudnnProblem::kMask),
                          shakedown::ToString(tensor.dims), shakedown::ToString(tensor.strides));
    }
    if (problem.left_bound) text += fmt::format(" left bound {}", *problem.left_bound);
    if (problem.right_bound) text += fmt::format(" right bound {}", *problem.right_bound);
    return fmt::format("{} scale {} softcap {} dropout {}", text, problem.scale, problem.softcap,
                       problem.dropout);
  }
  return fmt::format("{} padding {}/{} stride {} dilation {}", text,
                     fmt::join(problem.pad_before, ","), fmt::join(problem.pad_after, ","),
                     fmt::join(problem.stride, ","), fmt::join(problem.dilation, ","));
}

std::vector<CudnnEngine> EnginesFor(const CudnnProblem& problem, const CudnnTarget& target,
                                    std::string* refusal) {
  CheckTensors(problem);
  const auto graph = std::make_shared<const BuiltGraph>(
      BuildGraph(problem, target.handle.get(), target.sm_version, target.properties));
  if (!CudnnSupports(graph->status, "describing its " + ToString(problem), graph->message)) {
    if (refusal != nullptr) *refusal = graph->message;
    return {};
  }
  const bool tensor_cores = target.tf32 || problem.tensors[0].dtype != DType::kFloat32;
  std::vector<CudnnEngine> engines;
  for (const Descriptor& configuration : Configurations(*graph, target)) {
    const Descriptor engine = GetDescriptors(configuration, CUDNN_ATTR_ENGINECFG_ENGINE,
                                             CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)
                                  .at(0);
    if (!HasAcceptableNumerics(engine, tensor_cores, problem.deterministic)) continue;
    std::string name = NameOf(engine, configuration);
    if (std::ranges::count(engines, name, &CudnnEngine::name) > 0) continue;
    int64_t bytes = 0;
    if (CudnnSupports(
            cudnnBackendGetAttribute(configuration.get(), CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE,
                                     CUDNN_TYPE_INT64, 1, nullptr, &bytes),
            "sizing an engine's workspace")) {
      engines.push_back(
          {std::move(name), WorkspaceOffset(*graph) + bytes, target.handle, graph, configuration});
    }
  }
  return engines;
}

bool Build(CudnnEngine& engine, int64_t workspace_bytes) {
  if (engine.workspace_bytes > workspace_bytes) return false;
  const Descriptor plan = Create(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  SetDescriptor(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engine.configuration.get());
  if (!CudnnSupports(cudnnBackendFinalize(plan.get()), "building " + engine.name)) return false;
  engine.workspace_bytes =
      WorkspaceOffset(*engine.graph) + GetInt(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
  if (engine.workspace_bytes > workspace_bytes) return false;
  engine.plan = plan;
  return true;
}

std::shared_ptr<void> PackAddresses(const CudnnEngine& engine, std::span<std::byte* const> tensors,
                                    std::byte* workspace) {
  std::vector<int64_t> uids;
  std::vector<void*> addresses;
  for (const BuiltGraph::Argument& argument : engine.graph->arguments) {
    uids.push_back(argument.uid);
    if (argument.scalar != nullptr) {
      addresses.push_back(argument.scalar);
    } else if (argument.scratch_offset >= 0) {
      addresses.push_back(Aligned(workspace + argument.scratch_offset));
    } else if (argument.tensor < std::ssize(tensors)) {
      addresses.push_back(Aligned(tensors[argument.tensor], argument.alignment));
    } else {
      Fail(ErrorType::kExternal, "cuDNN's graph has an unknown tensor, {}", argument.uid);
    }
  }
  void* const engine_workspace = Aligned(workspace + WorkspaceOffset(*engine.graph));
  Descriptor pack = Create(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  Set(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, &engine_workspace);
  Set(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses.data(),
      addresses.size());
  Set(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, uids.data(), uids.size());
  CheckCudnn(cudnnBackendFinalize(pack.get()), "binding addresses");
  return pack;
}

}  // namespace shakedown::cuda
