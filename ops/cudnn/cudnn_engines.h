#pragma once

#include <span>

#include "ops/cudnn/cudnn_graph.h"

namespace shakedown::cuda {

// The GPU that engines are chosen for.
struct CudnnTarget {
  // A cudnnHandle_t. Without one, `properties` describes the GPU and nothing can run.
  std::shared_ptr<void> handle;
  // The library's JSON form of a device's properties.
  std::string properties;
  int sm_version = 0;
  // Whether fp32 inputs may be rounded to TF32.
  bool tf32 = false;
};

// An engine with its knobs set.
struct CudnnEngine {
  // The same in every process, such as "eng5 k2=1 k13=0".
  std::string name;
  // The graph's scratch memory included. A built plan may turn out to need more.
  int64_t workspace_bytes = 0;
  // The target's. Each of these refers to those above it, and so is destroyed before them.
  std::shared_ptr<void> handle;
  std::shared_ptr<const BuiltGraph> graph;
  // Backend descriptors; the plan is null until the engine is built.
  std::shared_ptr<void> configuration;
  std::shared_ptr<void> plan;
};

// One line with all that the choice of an engine depends on.
std::string ToString(const CudnnProblem& problem);

// The engines that are as deterministic as asked and keep the precision of their inputs, the most
// promising first. Empty if cuDNN does not support the problem, and then `refusal` gets what it
// said, if anything. Throws ExternalError if the problem is malformed.
std::vector<CudnnEngine> EnginesFor(const CudnnProblem& problem, const CudnnTarget& target,
                                    std::string* refusal = nullptr);

// Makes the engine's plan, which may compile kernels. Returns false if it proves unable to do the
// work in so much workspace.
bool Build(CudnnEngine& engine, int64_t workspace_bytes);

// The variant pack that gives a built engine the addresses of the problem's tensors, in their
// order. It points to scalars in the engine's graph.
std::shared_ptr<void> PackAddresses(const CudnnEngine& engine, std::span<std::byte* const> tensors,
                                    std::byte* workspace);

}  // namespace shakedown::cuda
