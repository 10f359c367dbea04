#include "tuner/cost/op_time.h"

#include <cmath>

#include "graph/half_float.h"
#include "ops/attention/attention.h"
#include "ops/collective/collective.h"
#include "ops/matmul/matmul.h"

namespace shakedown {
namespace {

double SecondsOfAttention(const OpView& op, double flops, const Hardware& hardware) {
  const AttentionShape shape = AttentionShape::Of(op);
  // Where cuDNN does not take it, our own kernel does, and that uses no tensor cores.
  const bool on_cudnn = shape.width % 8 == 0 && shape.width <= 256 && !op.Has("Scores@GRAD");
  const bool is_half =
      IsHalfPrecision(op.Type("Q").dtype) && (on_cudnn || hardware.device != "cuda");
  const bool is_backward = op.Has("Out@GRAD");
  const auto width = static_cast<double>(shape.width);
  const auto rows = static_cast<double>(shape.batch * shape.heads * shape.queries);
  const double flops_per_score = (is_backward ? 10 : 4) * width;
  const double keys = flops / flops_per_score / rows;
  const double narrowness =
      (1 + hardware.attention_extra_width / width) / (1 + hardware.attention_extra_width / 128);
  const double rate = (is_half ? hardware.half_precision_flops : hardware.fp32_flops) *
                      hardware.attention_share *
                      (is_backward ? hardware.attention_backward_share : 1);
  return flops_per_score * narrowness * (rows + hardware.attention_idle_rows) *
         (keys + hardware.attention_extra_keys) / rate;
}

// The length of the sums of a contraction, as far as it has one.
double DepthOf(const OpView& op, double flops) {
  if (op.Has("X") && op.Has("Y")) return static_cast<double>(MatmulShape::Of(op).k);
  double outputs = 0;
  for (const ValueId output : Flatten(op.op().outputs))
    outputs += static_cast<double>(op.program().type(output).elements());
  return std::max(flops / 2 / outputs, 1.0);
}

double SecondsOfMatmul(const OpView& op, double flops, const Hardware& hardware) {
  const bool is_half = IsHalfPrecision(op.program().type(op.op().inputs[0][0]).dtype);
  const double depth = DepthOf(op, flops);
  return 2 * (flops / 2 / depth + hardware.matmul_idle_outputs) *
         (depth + hardware.matmul_extra_depth) /
         (is_half ? hardware.half_precision_flops : hardware.fp32_flops);
}

}  // namespace

double SecondsOf(const OpView& op, const Hardware& hardware) {
  if (op.def().view || IsConditional(op.op())) return 0;
  const Cost cost = ExecutedCostOf(op);
  const auto own_rate = hardware.bytes_per_second_of_op.find(op.def().name);
  const double moving = cost.bytes / (own_rate == hardware.bytes_per_second_of_op.end()
                                          ? hardware.memory_bytes_per_second
                                          : own_rate->second);
  if (!op.Is(Trait::kContraction)) return hardware.seconds_per_op + moving;
  const double computing = op.Is(Trait::kAttention) ? SecondsOfAttention(op, cost.flops, hardware)
                                                    : SecondsOfMatmul(op, cost.flops, hardware);
  // A GPU computes while it loads, and a core packs its operands first.
  return hardware.seconds_per_op +
         (hardware.device == "cuda" ? std::max(moving, computing) : moving + computing);
}

double SecondsOfCollective(CollectiveKind kind, double bytes, GroupShape group,
                           const Hardware& hardware) {
  using enum CollectiveKind;
  if (group.members == 1) return 0;
  const auto members = static_cast<double>(group.members);
  const double hops = kind == kPointToPoint ? 1 : (kind == kAllReduce ? 2 : 1) * (members - 1);
  const double ramp = 1 + std::sqrt(hardware.collective_ramp_bytes / std::max(bytes, 1.0));
  const double inside = hardware.within_node.bytes_per_second * members /
                        (members + hardware.node_idle_members) *
                        (kind == kAllReduce ? hardware.node_all_reduce_gain : 1);
  const auto neighbours = static_cast<double>(
      std::clamp<int64_t>(hardware.devices_per_node / group.stride, 1, group.members));
  if (neighbours == members)
    return hardware.collective_seconds + hops * hardware.within_node.latency +
           ramp * bytes / inside;

  // In a ring, all that a rank receives enters its node once, through the adapters of all its
  // members there. An all-reduce sums within each node first.
  const double nodes = members / neighbours;
  const double crossing = kind == kPointToPoint      ? 1
                          : kind == kGatherOrScatter ? 1 / neighbours
                                                     : (members - neighbours) / (members - 1) /
                                                           (kind == kAllReduce ? neighbours : 1);
  const double outside =
      hardware.between_nodes.bytes_per_second /
      (kind == kPointToPoint ? 1 : std::pow(std::max(nodes / 2, 1.0), hardware.network_congestion));
  // Large groups take a tree for small messages.
  const double latency = std::min(hops, 4 * std::log2(1 + hops)) * hardware.between_nodes.latency;
  return hardware.collective_seconds + latency +
         std::max(ramp * bytes / inside, bytes * crossing / outside);
}

double SecondsOfCollective(const OpView& op, GroupShape group, const Hardware& hardware) {
  using enum CollectiveKind;
  const bool keeps_size = op.Has("X") && op.Has("Out") && op.Size("X") == op.Size("Out");
  const CollectiveKind kind = op.Is(Trait::kAllReduce)                            ? kAllReduce
                              : op.Is(Trait::kPermute) || op.Is(Trait::kSendRecv) ? kPointToPoint
                              : keeps_size                                        ? kAllToAll
                                           : kGatherOrScatter;
  return SecondsOfCollective(kind, static_cast<double>(BytesReceived(op, group.members)), group,
                             hardware);
}

}  // namespace shakedown
