#pragma once

#include <map>
#include <vector>

#include "graph/attribute.h"
#include "tuner/parallel/strategy.h"

namespace shakedown {

// The strategies that a search looks at.
struct Space {
  int ranks = 1;
  int64_t batch_size = 1;
  DType precision = DType::kFloat32;
  // It frees no memory where the device is the host.
  bool offloads = false;
  // For some keys, the only values to take, in place of the usual ones.
  std::map<std::string, Strings> only;
  // Where the replicas span several nodes of this size, ZeRO is also tried within each node.
  int64_t devices_per_node = kMaxRanks;

  // Reads "key=value:value,...".
  void Restrict(std::string_view text);
  // Those that the batch or the model cannot take are listed too.
  std::vector<Strategy> List() const;
};

}  // namespace shakedown
