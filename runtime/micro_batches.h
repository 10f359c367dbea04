#pragma once

#include <string_view>
#include <vector>

#include "graph/program.h"
#include "runtime/tasks.h"

namespace shakedown {

// How a step repeats itself. It is a hint for packing: no plan is unsafe if it is mistaken.
struct MicroBatches {
  int count = 1;
  // How many micro-batches start their forward pass before the first backward pass starts.
  int in_flight = 1;
  // The first task of the micro-batch that follows those; 0 if there is none.
  int steady_from = 0;
  // Whether a micro-batch comes back for more of its forward pass after a later one has begun.
  bool interleaves = false;
  // The rest is empty where `count` is 1. By task: the micro-batch that it belongs to.
  std::vector<int> of_task;
  // By value: the value that it is a copy of, or else itself.
  Values original;
  // By original value: whether each micro-batch has a copy of it.
  std::vector<bool> is_repeated;
};

MicroBatches FindMicroBatches(const Program& program, const std::vector<Task>& tasks);

}  // namespace shakedown
