#include "tests/emulator/cudnn/graph.h"

#include <algorithm>
#include <utility>

#include "tests/emulator/cudnn/descriptor.h"
#include "tests/emulator/cudnn/handle.h"
#include "tests/emulator/cudnn/refusal.h"
#include "tests/emulator/device_work.h"

namespace emulator::cudnn {
namespace {

void AddTensors(const Operation& op, Graph& graph) {
  for (const auto* side : {&op.inputs, &op.outputs}) {
    for (const Tensor& tensor : *side) {
      Require(graph.tensors.emplace(tensor.uid, tensor).first->second == tensor,
              CUDNN_STATUS_BAD_PARAM, tensor.name() + " is described in two ways");
    }
  }
  for (const Tensor& output : op.outputs) {
    Require(!output.by_value, CUDNN_STATUS_BAD_PARAM, output.name() + " is an output by value");
    Require(graph.produced.insert(output.uid).second, CUDNN_STATUS_BAD_PARAM,
            output.name() + " has two producers");
  }
}

// Operations may be listed in any order.
void AddInOrder(std::vector<Operation> waiting, Graph& graph) {
  std::set<int64_t> pending = graph.produced;
  while (!waiting.empty()) {
    const auto ready = std::ranges::find_if(waiting, [&](const Operation& op) {
      return std::ranges::none_of(op.inputs,
                                  [&](const Tensor& t) { return pending.contains(t.uid); });
    });
    Require(ready != waiting.end(), CUDNN_STATUS_BAD_PARAM, "the graph has a cycle");
    for (const Tensor& input : ready->inputs) {
      graph.last_consumer[input.uid] = graph.operations.size();
    }
    for (const Tensor& output : ready->outputs) pending.erase(output.uid);
    graph.operations.push_back(std::move(*ready));
    waiting.erase(ready);
  }
}

GraphKind Classify(const std::vector<Operation>& operations) {
  const auto count = [&](OpKind kind) {
    return std::ranges::count(operations, kind, &Operation::kind);
  };
  if (std::ranges::any_of(operations, &Operation::is_convolution)) {
    return operations.size() == 1 ? GraphKind::kConvolution : GraphKind::kOther;
  }
  // Spelled out, attention has two products forward and five backward, around an exponential.
  const bool spelled_out =
      (count(OpKind::kMatmul) == 2 || count(OpKind::kMatmul) == 5) &&
      std::ranges::count(operations, CUDNN_POINTWISE_EXP, &Operation::pointwise) > 0;
  const bool unified = operations.size() == 1 && count(OpKind::kAttention) == 1;
  return spelled_out || unified ? GraphKind::kAttention : GraphKind::kOther;
}

}  // namespace

Graph ReadGraph(const Descriptor& descriptor) {
  Graph graph;
  graph.device = PhysicalDevice();
  if (descriptor.Has(CUDNN_ATTR_OPERATIONGRAPH_HANDLE)) {
    void* handle = descriptor.Value<void*>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE);
    graph.device = GetHandle(static_cast<cudnnHandle_t>(handle)).device;
  }
  std::vector<Operation> operations;
  for (const auto& child : descriptor.children.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
    operations.push_back(ReadOperation(*child));
    AddTensors(operations.back(), graph);
  }
  for (const auto& [uid, tensor] : graph.tensors) {
    Require(!tensor.is_virtual || graph.produced.contains(uid), CUDNN_STATUS_BAD_PARAM,
            tensor.name() + " is virtual and has no producer");
  }
  AddInOrder(std::move(operations), graph);
  graph.kind = Classify(graph.operations);
  return graph;
}

}  // namespace emulator::cudnn
