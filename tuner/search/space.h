#pragma once

#include <map>
#include <vector>

#include "graph/attribute.h"
#include "tuner/parallel/strategy.h"
#include "tuner/search/model_outline.h"

namespace shakedown {

// The strategies that a search looks at.
struct Space {
  int ranks = 1;
  int64_t batch_size = 1;
  DType precision = DType::kFloat32;
  // It frees no memory where the device is the host.
  bool offloads = false;
  // Whether sharded gradients may be summed in bf16, as some frameworks always do.
  bool reduces_in_bf16 = false;
  // For some keys, the only values to take, in place of the usual ones.
  std::map<std::string, Strings> only;
  // Where the replicas span several nodes of this size, ZeRO is also tried within each node.
  int64_t devices_per_node = kMaxRanks;

  // As in ModelOutline. A key that would apply to none of them is not searched.
  int64_t heads = 0;
  int64_t sequence = 0;
  int64_t experts = 0;
  int64_t layers = 0;

  void TakeSizesOf(const ModelOutline& model);
  // Reads "key=value:value,...".
  void Restrict(std::string_view text);
  // Leaves out what another strategy of the list is sure to beat, unless `only` asks for it. Some
  // that the batch or the model cannot take are listed too.
  std::vector<Strategy> List() const;
};

}  // namespace shakedown
