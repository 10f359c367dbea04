#include "tests/emulator/cudnn/execute.h"

#include <cstring>
#include <memory>
#include <string>
#include <utility>

#include "tests/emulator/cudnn/descriptor.h"
#include "tests/emulator/cudnn/handle.h"
#include "tests/emulator/cudnn/interpreter.h"
#include "tests/emulator/cudnn/refusal.h"
#include "tests/emulator/device_work.h"

namespace emulator::cudnn {
namespace {

const Descriptor& GetFinalized(cudnnBackendDescriptor_t pointer,
                               cudnnBackendDescriptorType_t type) {
  const Descriptor& descriptor = GetDescriptor(pointer);
  Require(descriptor.type == type, CUDNN_STATUS_BAD_PARAM, "wrong kind of descriptor");
  Require(descriptor.finalized, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED,
          "the plan or the variant pack is not finalised");
  return descriptor;
}

Arguments Bind(const Graph& graph, const Descriptor& pack) {
  const auto uids = pack.List<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto pointers = pack.List<char*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  Arguments arguments;
  for (size_t i = 0; i < uids.size(); ++i) {
    const auto found = graph.tensors.find(uids[i]);
    Require(found != graph.tensors.end() && !found->second.is_virtual, CUDNN_STATUS_BAD_PARAM,
            "the graph takes no pointer for UID " + std::to_string(uids[i]));
    const Tensor& tensor = found->second;
    Require(pointers[i] != nullptr, CUDNN_STATUS_BAD_PARAM_NULL_POINTER,
            tensor.name() + " is null");
    if (tensor.by_value) {
      arguments.scalars[tensor.uid] = Gather(tensor, pointers[i]).front();
    } else {
      RequireDeviceMemory(pointers[i], SpanBytes(tensor), tensor.alignment, tensor.name());
      arguments.pointers[tensor.uid] = pointers[i];
    }
  }
  for (const auto& [uid, tensor] : graph.tensors) {
    Require(
        tensor.is_virtual || arguments.pointers.contains(uid) || arguments.scalars.contains(uid),
        CUDNN_STATUS_BAD_PARAM, tensor.name() + " is not in the variant pack");
  }
  return arguments;
}

struct Region {
  std::string name;
  const char* data;
  std::vector<ByteRange> ranges;
  bool is_written;
};

bool Collide(const Region& a, const Region& b) {
  const int64_t shift = reinterpret_cast<intptr_t>(b.data) - reinterpret_cast<intptr_t>(a.data);
  for (size_t i = 0, j = 0; i < a.ranges.size() && j < b.ranges.size();) {
    if (a.ranges[i].end <= b.ranges[j].begin + shift) {
      ++i;
    } else if (b.ranges[j].end + shift <= a.ranges[i].begin) {
      ++j;
    } else {
      return true;
    }
  }
  return false;
}

// The interpreter reads everything before it writes, so it would hide what a real kernel suffers.
void RequireNoAliasing(const Graph& graph, const Arguments& arguments, const char* workspace,
                       int64_t workspace_bytes) {
  std::vector<Region> regions;
  if (workspace_bytes > 0) {
    regions.push_back({"cuDNN's workspace", workspace, {{0, workspace_bytes}}, true});
  }
  for (const auto& [uid, data] : arguments.pointers) {
    const Tensor& tensor = graph.tensors.at(uid);
    Region region{tensor.name(), data, Footprint(tensor), graph.produced.contains(uid)};
    for (const Region& other : regions) {
      if ((region.is_written || other.is_written) && Collide(region, other)) {
        Violation(region.name + " overlaps " + other.name + ", and one of them is written");
      }
    }
    regions.push_back(std::move(region));
  }
}

}  // namespace

void Execute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack) {
  const Handle& context = GetHandle(handle);
  const Descriptor& chosen = GetFinalized(plan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  const Descriptor& variant = GetFinalized(pack, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  const std::shared_ptr<const Graph> graph = GraphOf(chosen);
  const Engine engine = ChosenEngine(chosen);
  if (context.device != PhysicalDevice() || graph->device != context.device) {
    Violation("a cuDNN handle or plan is used with another GPU than it was made for");
  }
  const Arguments arguments = Bind(*graph, variant);
  char* workspace = variant.Value<char*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  if (engine.workspace > 0) {
    Require(workspace != nullptr, CUDNN_STATUS_BAD_PARAM_NULL_POINTER, "the workspace is null");
    RequireDeviceMemory(workspace, engine.workspace, engine.workspace_alignment,
                        "cuDNN's workspace");
  }
  RequireNoAliasing(*graph, arguments, workspace, engine.workspace);

  // A plan owns the kernels compiled for it, and a CUDA graph does not keep them loaded.
  const bool needs_plan = engine.compiled_at_run_time && IsCapturing(context.stream);
  const std::weak_ptr<Descriptor> owner = FindDescriptor(plan);
  const cudaError_t error = Enqueue(context.stream, std::string("cuDNN ") + PlanKind(plan), [=] {
    if (needs_plan && owner.expired()) Violation("a CUDA graph runs a destroyed cuDNN plan");
    if (engine.workspace > 0) {
      Writes(workspace, engine.workspace);
      std::memset(workspace, 0xff, engine.workspace);  // NaN in every floating-point type.
    }
    Interpret(*graph, engine, arguments);
    return true;
  });
  Require(error == cudaSuccess, CUDNN_STATUS_EXECUTION_FAILED_CUDART,
          "the launch failed with CUDA error " + std::to_string(error));
}

const char* PlanKind(cudnnBackendDescriptor_t plan) {
  const auto found = FindDescriptor(plan);
  if (!found || !found->finalized || found->type != CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    return "";
  }
  return GraphOf(*found)->kind == GraphKind::kConvolution ? "convolution" : "attention";
}

}  // namespace emulator::cudnn
