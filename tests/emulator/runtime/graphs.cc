#include "tests/emulator/runtime/graphs.h"

#include "tests/emulator/runtime/api.h"
#include "tests/emulator/runtime/capture.h"
#include "tests/emulator/runtime/devices.h"
#include "tests/emulator/runtime/streams.h"

namespace emulator::runtime {
namespace {

struct Executable {
  static constexpr const char* kKind = "an executable graph";

  Graph graph;
  std::vector<size_t> queues;  // By branch.
  Clock last_launch;           // Launches of one executable graph never overlap.
};

Handles<cudaGraph_t, Graph>& Graphs() { return Global<Handles<cudaGraph_t, Graph>>(); }

Handles<cudaGraphExec_t, Executable>& Executables() {
  return Global<Handles<cudaGraphExec_t, Executable>>();
}

cudaError_t Instantiate(cudaGraphExec_t* handle, cudaGraph_t graph) {
  if (handle == nullptr || graph == nullptr) return cudaErrorInvalidValue;
  Executable executable{Graphs().At(graph)};
  executable.queues.resize(executable.graph.branches);
  std::ranges::generate(executable.queues, NewQueue);
  *handle = Executables().Add(std::move(executable));
  return cudaSuccess;
}

cudaError_t CheckLaunchable(cudaGraphExec_t handle, Stream& stream) {
  if (handle == nullptr) return cudaErrorInvalidValue;
  Executables().At(handle);
  if (const cudaError_t status = CheckUsable(stream)) return status;
  if (stream.capture) return stream.capture->Invalidate(cudaErrorStreamCaptureUnsupported);
  return cudaSuccess;
}

void Launch(Executable& executable, Stream& stream) {
  Clock start = Position(stream);
  start.Join(executable.last_launch);
  // The clock after each node, by branch.
  std::vector<std::vector<Clock>> passed(executable.graph.branches);
  for (const Graph::Node& node : executable.graph.nodes) {
    Clock clock = start;
    for (size_t branch = 0; branch < node.after.size(); ++branch) {
      if (node.after[branch] > 0) clock.Join(passed[branch][node.after[branch] - 1]);
    }
    Submit(executable.queues[node.branch], clock, node.work);
    stream.clock.Join(clock);
    passed[node.branch].push_back(std::move(clock));
  }
  executable.last_launch = stream.clock;
  DeviceAt(stream.device).submitted.Join(stream.clock);
}

}  // namespace

cudaGraph_t AddGraph(Graph graph) { return Graphs().Add(std::move(graph)); }

extern "C" {

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* handle, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  return Api(__func__, [&] { return Instantiate(handle, graph); });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* handle, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  return Api(__func__, [&] { return Instantiate(handle, graph); });
}

cudaError_t cudaGraphUpload(cudaGraphExec_t handle, cudaStream_t stream) {
  return Api(__func__, [&] { return CheckLaunchable(handle, StreamAt(stream)); });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t handle, cudaStream_t stream) {
  return Api(__func__, [&] {
    if (const cudaError_t status = CheckLaunchable(handle, StreamAt(stream))) return status;
    Launch(Executables().At(handle), StreamAt(stream));
    return cudaSuccess;
  });
}

cudaError_t cudaGraphGetNodes(cudaGraph_t handle, cudaGraphNode_t* nodes, size_t* count) {
  return Api(__func__, [&] {
    if (handle == nullptr || count == nullptr) return cudaErrorInvalidValue;
    std::vector<Graph::Node>& all = Graphs().At(handle).nodes;
    for (size_t i = 0; nodes != nullptr && i < *count; ++i) {
      nodes[i] = i < all.size() ? reinterpret_cast<cudaGraphNode_t>(&all[i]) : nullptr;
    }
    *count = nodes == nullptr ? all.size() : std::min(*count, all.size());
    return cudaSuccess;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t handle) {
  return Api(__func__, [&] {
    if (handle == nullptr) return cudaErrorInvalidValue;
    Graphs().At(handle);
    Graphs().Remove(handle);
    return cudaSuccess;
  });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t handle) {
  return Api(__func__, [&] {
    if (handle == nullptr) return cudaErrorInvalidValue;
    std::ranges::for_each(Executables().At(handle).queues, ReleaseQueue);
    Executables().Remove(handle);
    return cudaSuccess;
  });
}

}  // extern "C"
}  // namespace emulator::runtime
