// The built-in GPUs. The A100's and the H100's curves are those that tools/reference/fit_curves.py
// fits to NVIDIA's microbenchmarks, and the other boards take them over at their own peak rates.

#include <algorithm>
#include <array>

#include "tuner/cost/hardware.h"

namespace shakedown {
namespace {

// What large transfers reach of a data sheet's rate, in the device's memory and over PCIe or a
// network adapter.
constexpr double kMemoryShare = 0.9;
constexpr double kBusShare = 0.85;
// Of the data sheet's rate without tensor cores.
constexpr double kFp32Share = 0.8;

int64_t UsableOf(double gibibytes) {
  return UsableGpuBytes(static_cast<int64_t>(gibibytes * (1 << 30)));
}

// The tables have only attention's forward pass on heads of 128. Its other two constants are from
// the microbenchmarks of the FlashAttention-2 and -3 papers. While NCCL runs it takes up to 16 or
// 24 SMs.
Hardware A100() {
  return {.name = "a100-80gb",
          .memory_bytes = UsableOf(79),
          .peak_flops = 312e12,
          .fp32_flops = kFp32Share * 19.5e12,
          .half_precision_flops = 268e12,
          .attention_share = 185.0 / 268,
          .matmul_idle_outputs = 1.51e5,
          .matmul_extra_depth = 142,
          .attention_idle_rows = 1.48e4,
          .attention_extra_keys = 235,
          .attention_extra_width = 16,
          .attention_backward_share = 0.9,
          .memory_bytes_per_second = kMemoryShare * 2039e9,
          .seconds_per_op = 5.5e-6,
          .host_bytes_per_second = kBusShare * 32e9,
          .within_node = {8.7e-7, 246e9},
          .between_nodes = {5e-6, kBusShare * 25e9},
          .collective_seconds = 8.4e-6,
          .collective_ramp_bytes = 5.65e6,
          .node_idle_members = 0.52,
          .node_all_reduce_gain = 1.07,
          .overlap_cost = 16.0 / 108};
}

Hardware H100() {
  // The tables time short bursts. On random inputs an H100 is held by its power limit, and
  // SemiAnalysis measured 720 TFLOP/s on Llama's matmuls, for which the curve gives 856.
  constexpr double kSustained = 720.0 / 856;
  return {.name = "h100-80gb",
          .memory_bytes = UsableOf(79),
          .peak_flops = 989e12,
          .fp32_flops = kFp32Share * 67e12,
          .half_precision_flops = kSustained * 885e12,
          .attention_share = 638.0 / 885,
          .matmul_idle_outputs = 3.79e5,
          .matmul_extra_depth = 203,
          .attention_idle_rows = 1.78e4,
          .attention_extra_keys = 367,
          .attention_extra_width = 64,
          .attention_backward_share = 0.88,
          .memory_bytes_per_second = kMemoryShare * 3350e9,
          .seconds_per_op = 2.6e-6,
          .host_bytes_per_second = kBusShare * 64e9,
          .within_node = {8e-7, 398e9},
          .between_nodes = {5e-6, kBusShare * 50e9},
          .collective_seconds = 4.55e-6,
          .collective_ramp_bytes = 3.28e6,
          .node_idle_members = 0.774,
          .node_all_reduce_gain = 1.14,
          .overlap_cost = 24.0 / 132};
}

struct DataSheet {
  const char* name;
  // What a device's own name has in it.
  const char* model;
  Hardware (*like)();
  const char* unmeasured;
  double gibibytes;
  double peak_flops;
  double fp32_flops;
  double memory_bytes_per_second;
  // In one direction. 0 for a board that has only PCIe.
  double nvlink;
  // 0 takes the same share of the peak as the board that it is like.
  double sustained_flops = 0;
};

constexpr const char* kOnlyDataSheet = "its rates rest on its data sheet alone";

// The B200's sustained rate is from Moore Threads' microbenchmarks for SimuMax.
constexpr std::array kDataSheets = {
    DataSheet{"a100-40gb", "40GB", A100, "its memory's rate rests on its data sheet", 39.4, 312e12,
              19.5e12, 1555e9, 300e9},
    DataSheet{"h200", "H200", H100, "its memory's rate rests on its data sheet", 139.8, 989e12,
              67e12, 4800e9, 450e9},
    DataSheet{"b200", "B200", H100,
              "its rates, except that of large matmuls, rest on its data sheet", 178.3, 2250e12,
              75e12, 7700e9, 900e9, 1098e12},
    DataSheet{"l40s", "L40", A100, kOnlyDataSheet, 44.4, 362e12, 91.6e12, 864e9, 0},
    DataSheet{"rtx4090", "RTX", A100, kOnlyDataSheet, 23.5, 165e12, 82.6e12, 1008e9, 0}};

Hardware FromDataSheet(const DataSheet& sheet) {
  Hardware gpu = sheet.like();
  const bool is_like_h100 = sheet.like == H100;
  gpu.half_precision_flops *= sheet.sustained_flops > 0 ? sheet.sustained_flops / 720e12
                                                        : sheet.peak_flops / gpu.peak_flops;
  gpu.name = sheet.name;
  gpu.unmeasured = sheet.unmeasured;
  gpu.memory_bytes = UsableOf(sheet.gibibytes);
  gpu.peak_flops = sheet.peak_flops;
  gpu.fp32_flops = kFp32Share * sheet.fp32_flops;
  gpu.memory_bytes_per_second = kMemoryShare * sheet.memory_bytes_per_second;
  gpu.within_node.bytes_per_second *= sheet.nvlink / (is_like_h100 ? 450e9 : 300e9);
  if (sheet.nvlink > 0) return gpu;
  // A node of these has one adapter of 200 Gbit/s for all its GPUs.
  gpu.within_node = {5e-6, gpu.host_bytes_per_second};
  gpu.between_nodes.bytes_per_second /= static_cast<double>(gpu.devices_per_node);
  gpu.node_all_reduce_gain = 1;
  return gpu;
}

}  // namespace

Strings BuiltInGpuNames() {
  Strings names = {A100().name, H100().name};
  for (const DataSheet& sheet : kDataSheets) names.emplace_back(sheet.name);
  return names;
}

std::optional<Hardware> BuiltInGpu(std::string_view name) {
  for (const Hardware& measured : {A100(), H100()}) {
    if (measured.name == name) return measured;
  }
  const auto* const sheet = std::ranges::find(kDataSheets, name, &DataSheet::name);
  return sheet == kDataSheets.end() ? std::nullopt : std::optional(FromDataSheet(*sheet));
}

Hardware NearestBuiltInGpu(const std::string& description) {
  for (const DataSheet& sheet : kDataSheets) {
    if (description.find(sheet.model) != std::string::npos) return FromDataSheet(sheet);
  }
  return description.find("(sm_8") != std::string::npos ? A100() : H100();
}

}  // namespace shakedown
