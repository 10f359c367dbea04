#include "tuner/cost/op_time.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "graph/half_float.h"
#include "ops/collective/collective.h"

namespace shakedown {
namespace {

double SecondsOfCollective(const OpView& op, const GroupMap& groups, const Hardware& hardware) {
  const std::vector<int>& members = groups.at(op.Int("ring_id"));
  const auto size = static_cast<double>(members.size());
  if (op.Is(Trait::kSendRecv)) {
    double bytes = 0;
    for (int i = 0; i < op.Count("Out"); ++i)
      bytes += static_cast<double>(op.Type("Out", i).bytes());
    return SecondsOfRingAlgorithm(bytes, 1, {members.front(), members.at(1)}, hardware);
  }
  const double hops = op.Is(Trait::kPermute) ? 1 : (op.Is(Trait::kAllReduce) ? 2 : 1) * (size - 1);
  return SecondsOfRingAlgorithm(static_cast<double>(BytesReceived(op, std::ssize(members))), hops,
                                members, hardware);
}

// Of a 16-bit matmul, convolution or attention op.
double HalfPrecisionFlops(const OpView& op, const Hardware& hardware) {
  if (hardware.device != "cuda" || !op.Is(Trait::kAttention)) return hardware.half_precision_flops;
  // Where cuDNN does not take it, our own kernel does, and that uses no tensor cores.
  const int64_t width = op.Dims("Q").back();
  const bool on_cudnn = width % 8 == 0 && width <= 256 && !op.Has("Scores@GRAD");
  return on_cudnn ? hardware.half_precision_flops : hardware.fp32_flops;
}

}  // namespace

double SecondsOf(const OpView& op, const Hardware& hardware) {
  if (op.def().view || IsConditional(op.op())) return 0;
  const Cost cost = ExecutedCostOf(op);
  const auto own_rate = hardware.bytes_per_second_of_op.find(op.def().name);
  double seconds = cost.bytes / (own_rate == hardware.bytes_per_second_of_op.end()
                                     ? hardware.memory_bytes_per_second
                                     : own_rate->second);
  if (op.Is(Trait::kContraction)) {
    const bool half = IsHalfPrecision(op.program().type(op.op().inputs[0][0]).dtype);
    const double rate = (half ? HalfPrecisionFlops(op, hardware) : hardware.fp32_flops) *
                        (op.Is(Trait::kAttention) ? hardware.attention_share : 1);
    // A GPU computes while it loads, and a core packs its operands first.
    seconds = hardware.device == "cuda"
                  ? std::max(seconds, cost.flops / rate)
                  : std::max(seconds + 0.9 * cost.flops / rate, cost.flops / rate);
  }
  return hardware.seconds_per_op + seconds;
}

double SecondsOfRingAlgorithm(double bytes, double hops, const std::vector<int>& members,
                              const Hardware& hardware) {
  const auto node_of = [&](int rank) { return rank / hardware.devices_per_node; };
  const auto neighbours =
      static_cast<double>(std::ranges::count(members, node_of(members.front()), node_of));
  const Hardware::Link& inside = hardware.within_node;
  if (neighbours == static_cast<double>(members.size()))
    return hops * inside.latency + bytes / inside.bytes_per_second;
  // The members in a node each bring a network card, and large groups take a tree for small
  // messages.
  const Hardware::Link& outside = hardware.between_nodes;
  const double rate = std::min(inside.bytes_per_second, neighbours * outside.bytes_per_second);
  return std::min(hops, 4 * std::log2(1 + hops)) * outside.latency + bytes / rate;
}

double SecondsOf(const Program& program, const GroupMap& groups, const Hardware& hardware) {
  std::unordered_set<std::string_view> offloaded;
  for (const State& state : program.state) {
    if (state.on_host) offloaded.insert(state.name);
  }
  std::vector<double> ready(program.values.size());
  double computed = 0;
  double communicated = 0;
  double copied = 0;
  for (const Op& op : program.ops) {
    const OpView view(program, op);
    const bool copies = op.Is(Trait::kHostToDevice);
    double start = 0;
    double host_bytes = 0;
    for (const ValueId input : DataInputs(op)) {
      start = std::max(start, ready[input]);
      if (offloaded.contains(program.name(input)))
        host_bytes += static_cast<double>(program.type(input).bytes());
    }
    if (!op.def->view) {
      const double seconds =
          op.Is(Trait::kCollective)
              ? SecondsOfCollective(view, groups, hardware)
              : std::max(SecondsOf(view, hardware), host_bytes / hardware.host_bytes_per_second);
      double& stream = !hardware.overlaps          ? computed
                       : op.Is(Trait::kCollective) ? communicated
                       : copies                    ? copied
                                                   : computed;
      // An all-gather or a copy cannot start early, since the memory that it fills is free only
      // once the ops before it have run.
      start = stream = std::max({start, stream, computed}) + seconds;
    }
    for (const ValueId output : Flatten(op.outputs)) ready[output] = start;
  }
  return hardware.ranks_per_core * std::max({computed, communicated, copied});
}

}  // namespace shakedown
