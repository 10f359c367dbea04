#include "ops/collective/collective.h"

#include <cmath>

#include "ops/collective/family.h"
#include "ops/common/listed_types.h"

namespace shakedown {
namespace {

// The number of parts that the first dimension of each tensor is, or becomes.
int64_t RanksOf(const OpView& op) {
  Require(op.Int("nranks") >= 1 && op.Int("nranks") <= INT32_MAX,
          "nranks must be positive and below 2^31");
  return op.Int("nranks");
}

TensorType Same(const OpView& /*op*/, TensorType type) { return type; }

TensorType Gathered(const OpView& op, TensorType type) {
  if (type.shape.empty()) type.shape = {1};
  type.shape[0] = Elements(Shape{type.shape[0], RanksOf(op)});
  return type;
}

TensorType Scattered(const OpView& op, TensorType type) {
  Require(type.rank() > 0 && type.shape[0] % RanksOf(op) == 0, "{} does not divide into {} parts",
          ToString(type), RanksOf(op));
  type.shape[0] /= RanksOf(op);
  return type;
}

// Several tensors in one op are a bucket, which travels as one call.
OpDef Collective(std::string name, Attributes defaults = {},
                 TensorType (*result)(const OpView&, TensorType) = Same) {
  defaults.emplace("ring_id", 0);
  return {.name = std::move(name),
          .inputs = {Slot("X").Variadic()},
          .outputs = {Slot("Out").Variadic()},
          .defaults = std::move(defaults),
          .infer =
              [=](Inference& op) {
                for (const char* attribute : {"ring_id", "root", "root_id"}) {
                  Require(!op.attributes().contains(attribute) || op.Int(attribute) >= 0,
                          "{} must not be negative", attribute);
                }
                for (int i = 0; i < op.Count("X"); ++i) op.Set("Out", result(op, op.Type("X", i)));
              },
          .traits = {Trait::kCollective}};
}

OpDef WithTrait(OpDef def, Trait trait) {
  def.traits.Add(trait);
  return def;
}

OpDef InPlace(OpDef def) {
  def.overwrites = {{"Out", "X"}};
  return def;
}

ShardingRule LinearSharding(const OpView& op) {
  ShardingRule rule = op.Count("X") == 1 ? ElementwiseSharding(op, {"X", "Out"}) : ShardingRule();
  rule.linear = true;
  return rule;
}

// Sends X to the member `peer`, and receives from it the tensors that the attributes list.
OpDef SendReceive() {
  Attributes defaults = ListedTypeAttributes({});
  defaults.insert({{"ring_id", 0}, {"peer", 0}});
  return {.name = "send_recv",
          .inputs = {Slot("X").Variadic().Optional()},
          .outputs = {Slot("Out").Variadic()},
          .defaults = defaults,
          .infer =
              [](Inference& op) {
                Require(op.Int("ring_id") >= 0 && op.Int("peer") >= 0,
                        "ring_id and peer must not be negative");
                for (const TensorType& type : ListedTypes(op)) op.Set("Out", type);
              },
          .traits = {Trait::kCollective, Trait::kSendRecv}};
}

// Takes one of `parts` equal shards along an axis: this rank's shard in the process group or,
// without a group, shard `part`.
OpDef TakePart() {
  return {.name = "take_part",
          .inputs = {"X"},
          .outputs = {"Out"},
          .defaults = {{"axis", 0}, {"parts", 1}, {"part", 0}, {"ring_id", -1}},
          .infer =
              [](Inference& op) {
                TensorType type = op.Type("X");
                int64_t& size = type.shape[NormalizeAxis(op.Int("axis"), type.rank())];
                Require(op.Int("part") >= 0 && op.Int("part") < op.Int("parts") &&
                            size % op.Int("parts") == 0,
                        "{} has no part {} of {}", size, op.Int("part"), op.Int("parts"));
                size /= op.Int("parts");
                op.Set("Out", type);
              },
          .sharding =
              [](const OpView& op) {
                std::string letters = Letters(op.Rank("X"));
                letters[NormalizeAxis(op.Int("axis"), op.Rank("X"))] = '.';
                return ShardingRule{.of_slot = {{"X", letters}, {"Out", letters}}, .linear = true};
              },
          .traits = {Trait::kDataMovement, Trait::kLocalShard},
          .executed_cost = ReadsOnlyItsResult};
}

OpDef Unchanged(std::string name) {
  return {.name = std::move(name),
          .inputs = {"X"},
          .outputs = {"Out"},
          .infer = [](Inference& op) { op.Set("Out", op.Type("X")); },
          .sharding = LinearSharding,
          .traits = {Trait::kDataMovement}};
}

struct TrafficKind {
  const char* name;
  // The bytes received per byte of the result, among n members.
  double (*received)(double n);
};

const std::map<std::string, TrafficKind>& TrafficKinds() {
  const TrafficKind all_reduce{"all_reduce", [](double n) { return 2 * (n - 1) / n; }};
  const TrafficKind point_to_point{"send_recv", [](double /*n*/) { return 1.0; }};
  static const std::map<std::string, TrafficKind> kinds = {
      {"c_allreduce_sum", all_reduce},
      {"c_allreduce_max", all_reduce},
      {"c_allreduce_min", all_reduce},
      {"c_broadcast", {"broadcast", [](double n) { return n > 1 ? 1.0 : 0.0; }}},
      {"c_reduce_sum", {"reduce", [](double n) { return n > 1 ? 1.0 : 0.0; }}},
      {"c_allgather", {"all_gather", [](double n) { return (n - 1) / n; }}},
      {"c_reducescatter", {"reduce_scatter", [](double n) { return n - 1; }}},
      {"alltoall", {"all_to_all", [](double n) { return (n - 1) / n; }}},
      {"collective_permute", point_to_point},
      {"send_recv", point_to_point}};
  return kinds;
}

}  // namespace

void DefineCollectives(OpRegistry& ops) {
  // `once` lets micro-batches share the result.
  OpDef sum = InPlace(Collective("c_allreduce_sum", {{"once", false}}));
  sum.sharding = LinearSharding;
  ops.Add(WithTrait(sum, Trait::kAllReduce));
  for (const char* name : {"c_allreduce_max", "c_allreduce_min"}) {
    ops.Add(WithTrait(InPlace(Collective(name)), Trait::kAllReduce));
  }
  ops.Add(WithTrait(InPlace(Collective("barrier")), Trait::kBarrier));
  // A root is a position in the group, not a global rank. On the other ranks, the reduction returns
  // X.
  ops.Add(InPlace(Collective("c_broadcast", {{"root", 0}})));
  ops.Add(InPlace(Collective("c_reduce_sum", {{"root_id", 0}})));
  ops.Add(WithTrait(Collective("c_allgather", {{"nranks", 1}, {"once", false}}, Gathered),
                    Trait::kAllGather));
  ops.Add(Collective("c_reducescatter", {{"nranks", 1}}, Scattered));
  ops.Add(Collective("alltoall"));
  // Each member sends to the next one, and the last to the first.
  ops.Add(WithTrait(Collective("collective_permute"), Trait::kPermute));
  ops.Add(SendReceive());
  ops.Add(TakePart());

  // The sum of X over a step's micro-batches, which unrolling writes out.
  OpDef accumulation = Unchanged("sum_micro_batches");
  accumulation.view = true;
  ops.Add(WithTrait(accumulation, Trait::kMicroBatchSum));
  // A copy on the device of a variable that is kept on the host.
  ops.Add(WithTrait(Unchanged("memcpy_h2d"), Trait::kHostToDevice));

  // The trial makes its groups from the context's group map, so these must open no socket.
  for (const char* name : {"gen_nccl_id", "c_gen_nccl_id", "c_comm_init"}) ops.Ignore(name);
  // These only order Paddle's streams. Ours wait wherever the data requires it.
  for (const char* name : {"nop", "depend", "c_wait_comm", "c_wait_compute", "c_sync_calc_stream",
                           "c_sync_comm_stream"}) {
    ops.Ignore(name);
  }
}

int64_t BytesReceived(const OpView& op, int64_t members) {
  const double share = TrafficKinds().at(op.def().name).received(static_cast<double>(members));
  int64_t bytes = 0;
  for (const ValueId result : Flatten(op.op().outputs)) {
    bytes += std::llround(static_cast<double>(op.program().type(result).bytes()) * share);
  }
  return bytes;
}

Traffic TrafficOf(const Program& program, const std::function<int64_t(int64_t)>& size_of) {
  Traffic traffic;
  for (const auto& [op, kind] : TrafficKinds()) traffic[kind.name] = 0;
  ForEachOp(program.ops, [&](const Op& op) {
    const auto kind = TrafficKinds().find(op.def->name);
    if (kind == TrafficKinds().end()) return;
    const OpView view(program, op);
    traffic[kind->second.name] += BytesReceived(view, size_of(view.Int("ring_id")));
  });
  return traffic;
}

}  // namespace shakedown
