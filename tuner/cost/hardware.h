// Describes the hardware as the cost model sees it: what it takes to predict a step's time and
// whether the step fits in memory. A description is built in, read from a JSON file, or measured
// (machine.h). All rates are per device and per second.

#pragma once

#include <map>
#include <string>

#include "graph/attribute.h"
#include "tuner/pack/pack.h"

namespace shakedown {

struct Hardware {
  struct Link {
    // For each hop of a collective.
    double latency = 0;
    // In one direction.
    double bytes_per_second = 0;
  };

  std::string name;
  // "cpu" or "cuda".
  std::string device = "cuda";
  // What a rank's arena may take.
  int64_t memory_bytes = 0;
  // The FLOP/s that large matmuls achieve.
  double fp32_flops = 0;
  double half_precision_flops = 0;
  // The fraction of those rates that attention achieves, counting only its unmasked FLOPs.
  double attention_share = 1;
  double memory_bytes_per_second = 0;
  // Where an op was measured to move its tensors at another rate.
  std::map<std::string, double> bytes_per_second_of_op;
  double seconds_per_op = 0;
  double host_bytes_per_second = 0;
  int64_t devices_per_node = 8;
  Link within_node;
  Link between_nodes;
  // Whether collectives run beside the kernels.
  bool overlaps = true;
  // Of each CPU rank, and how many ranks take turns on a core.
  int64_t threads = 1;
  double ranks_per_core = 1;

  // The keys in the file that are not recognized, which may be typos.
  Strings ignored_keys;

  // A built-in name, or a JSON file.
  static Hardware Load(const std::string& name_or_file);
  static Hardware Parse(std::string_view text);
};

std::string ToJson(const Hardware& hardware);
MemoryBudget BudgetOn(const Hardware& hardware, RunSettings settings);

// The free GPU memory that is left for the arena, after the libraries' kernels, NCCL's buffers and
// a safety margin.
int64_t UsableGpuBytes(int64_t free_bytes);

}  // namespace shakedown
