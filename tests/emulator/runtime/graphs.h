#pragma once

#include <cuda_runtime_api.h>

#include <vector>

#include "tests/emulator/runtime/scheduler.h"

namespace emulator::runtime {

// Each stream of a capture becomes a branch. A graph's clocks count the nodes of its branches.
struct Graph {
  static constexpr const char* kKind = "a graph";

  struct Node {
    WorkPtr work;
    size_t branch;
    Clock after;
  };

  std::vector<Node> nodes;  // Each comes after those it depends on.
  size_t branches = 0;
};

cudaGraph_t AddGraph(Graph graph);

}  // namespace emulator::runtime
