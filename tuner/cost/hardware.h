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
    // In one direction, for very large messages.
    double bytes_per_second = 0;
  };

  std::string name;
  // "cpu" or "cuda".
  std::string device = "cuda";
  // What a rank's arena may take.
  int64_t memory_bytes = 0;
  // The data sheet's dense 16-bit FLOP/s, to which MFU refers. 0 where there is none.
  double peak_flops = 0;
  // The FLOP/s that very large matmuls sustain.
  double fp32_flops = 0;
  double half_precision_flops = 0;
  // The fraction of those rates that attention achieves, counting only its unmasked FLOPs.
  double attention_share = 1;
  // Smaller ops take as long as if they had this much more work. For a matmul that is more outputs
  // and a longer sum. For attention it is more queries over all heads, more keys for each, and
  // wider heads, against heads of 128.
  double matmul_idle_outputs = 0;
  double matmul_extra_depth = 0;
  double attention_idle_rows = 0;
  double attention_extra_keys = 0;
  double attention_extra_width = 0;
  // The rate of attention's gradient over that of its forward pass.
  double attention_backward_share = 1;
  double memory_bytes_per_second = 0;
  // Where an op was measured to move its tensors at another rate.
  std::map<std::string, double> bytes_per_second_of_op;
  double seconds_per_op = 0;
  double host_bytes_per_second = 0;
  int64_t devices_per_node = 8;
  Link within_node;
  Link between_nodes;
  // What any collective takes to start. One that moves x bytes takes as long as x + sqrt(x * ramp).
  double collective_seconds = 0;
  double collective_ramp_bytes = 0;
  // Within a node, n members reach n / (n + this) of the link's rate, and an all-reduce this factor
  // more.
  double node_idle_members = 0;
  double node_all_reduce_gain = 1;
  // The network's rate falls with this power of half the nodes in a group. It is 0 for a full fat
  // tree.
  double network_congestion = 0;
  // Whether collectives run beside the kernels, and the share of that time which the kernels lose.
  bool overlaps = true;
  double overlap_cost = 0;
  // What the host takes for each kernel and each collective, in a framework that launches them one
  // by one. Shakedown launches a step as one graph.
  double host_seconds_per_launch = 0;
  double host_seconds_per_collective = 0;
  // False predicts the time of a framework that runs every op as a kernel of its own.
  bool fuses = true;
  // Of each CPU rank, and how many ranks take turns on a core.
  int64_t threads = 1;
  double ranks_per_core = 1;

  // Which of its rates no microbenchmark has measured, as the end of a sentence. Empty for none.
  std::string unmeasured;
  // The keys in the file that are not recognized, which may be typos.
  Strings ignored_keys;

  // A built-in name, or a JSON file.
  static Hardware Load(const std::string& name_or_file);
  static Hardware Parse(std::string_view text);
};

std::string ToJson(const Hardware& hardware);
MemoryBudget BudgetOn(const Hardware& hardware, RunSettings settings);

Strings BuiltInGpuNames();
std::optional<Hardware> BuiltInGpu(std::string_view name);
// The one that is most like a GPU of this description.
Hardware NearestBuiltInGpu(const std::string& description);

// The free GPU memory that is left for the arena, after the libraries' kernels, NCCL's buffers and
// a safety margin.
int64_t UsableGpuBytes(int64_t free_bytes);

}  // namespace shakedown
