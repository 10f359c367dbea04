#pragma once

#include <map>
#include <string>

#include "graph/attribute.h"

namespace shakedown {

// What it takes to predict a step's time and whether it fits. Rates are for one device, per second.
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
  // As large matmuls reach them.
  double fp32_flops = 0;
  double half_precision_flops = 0;
  // Of those, for attention's FLOPs that are not masked.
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

  // Those of its file that mean nothing here, which may be slips.
  Strings ignored_keys;

  // A built-in name, or a JSON file.
  static Hardware Load(const std::string& name_or_file);
  static Hardware Parse(std::string_view text);
};

std::string ToJson(const Hardware& hardware);

// Of a GPU's free memory, what the libraries' kernels and NCCL's buffers take, and a share to
// spare.
int64_t UsableGpuBytes(int64_t free_bytes);

}  // namespace shakedown
