#pragma once

#include <cstdint>
#include <map>

#include "tests/emulator/cudnn/engines.h"
#include "tests/emulator/cudnn/graph.h"

namespace emulator::cudnn {

// By UID.
struct Arguments {
  std::map<int64_t, char*> pointers;
  std::map<int64_t, float> scalars;
};

// Runs the operations one by one, rounding each result to its tensor's type. For use inside work.
void Interpret(const Graph& graph, const Engine& engine, const Arguments& arguments);

}  // namespace emulator::cudnn
