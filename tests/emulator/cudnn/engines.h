#pragma once

// Which graphs can run, and the engines on offer for them.

#include <cstdint>
#include <vector>

#include "tests/emulator/cudnn/graph.h"

namespace emulator::cudnn {

struct Engine {
  bool tensor_core = false;       // Rounds fp32 inputs to TF32.
  bool nondeterministic = false;  // The last bits of its results differ between runs.
  bool compiled_at_run_time = false;
  bool is_fallback = false;
  int64_t workspace = 0;
  int64_t workspace_alignment = 16;
};

// By global index, which is also the order in which the heuristics recommend them.
std::vector<Engine> EnginesFor(const Graph& graph);

// Of an execution plan, an engine configuration or an engine.
Engine ChosenEngine(const Descriptor& descriptor);

// Throws a Refusal if no engine supports the graph.
void RequireSupport(const Graph& graph);

// Of an attention graph: the left-hand side of its first product.
const Tensor& Queries(const Graph& graph);

}  // namespace emulator::cudnn
