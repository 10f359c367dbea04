// The ops with which Paddle parallelizes a program.

#include <algorithm>

#include "tuner/import/paddle/import_rules.h"

namespace shakedown {
namespace {

// The values of `reduce_type`.
enum ReduceType : int64_t { kSum = 0, kMax = 1, kMin = 2, kAverage = 4 };

// Paddle 3's collectives have lower-case slots.
OpImport::Slots AsCollective(OpImport& op, std::string_view type) {
  op.RenameInput("x", "X");
  op.RenameOutput("out", "Out");
  return op.As(type);
}

ImportRule CollectiveNamed(const char* type) {
  return [type](OpImport& op) { return AsCollective(op, type); };
}

OpImport::Slots Averaged(OpImport& op, std::string_view sum) {
  const double share = 1 / static_cast<double>(op.GroupSize(op.Int("ring_id", 0)));
  OpImport::Slots outputs = AsCollective(op, sum);
  for (auto& [slot, values] : outputs) {
    for (ValueId& value : values) {
      Require(IsFloat(op.builder().TypeOf(value).dtype), "op {} cannot average integers",
              op.desc().type);
      value = op.Emit("scale", {{"X", value}}, {{"scale", share}});
    }
  }
  return outputs;
}

OpImport::Slots ByReduceType(OpImport& op, const std::map<int64_t, const char*>& types) {
  const int64_t kind = op.Int("reduce_type", kSum);
  if (kind == kAverage) return Averaged(op, types.at(kSum));
  if (!types.contains(kind)) {
    Fail(ErrorType::kUnimplemented, "op {}: reduce_type={} is not supported", op.desc().type, kind);
  }
  return AsCollective(op, types.at(kind));
}

// The members' tensors side by side along the last axis.
ValueId GatherLastAxis(OpImport& op, ValueId part) {
  const int64_t members = op.Int("nranks", 1);
  Shape shape = op.builder().TypeOf(part).shape;
  Require(!shape.empty(), "op {} cannot join scalars", op.desc().type);
  ValueId all = op.Emit("c_allgather", {{"X", part}},
                        {{"ring_id", op.Int("ring_id", 0)}, {"nranks", members}});
  all = op.Emit("reshape2", {{"X", all}}, {{"shape", Ints{members, -1, shape.back()}}});
  all = op.Emit("transpose2", {{"X", all}}, {{"axis", Ints{1, 0, 2}}});
  shape.back() *= members;
  return op.Emit("reshape2", {{"X", all}}, {{"shape", shape}});
}

OpImport::Slots ConcatAcrossRanks(OpImport& op) {
  const ValueId part = op.Take("X");
  op.RequireAllTaken();
  return {{"Out", {GatherLastAxis(op, part)}}};
}

OpImport::Slots OwnPart(OpImport& op) {
  op.Set("axis", -1);
  op.Set("parts", op.Int("nranks", 1));
  op.Set("part", op.Int("rank", 0));
  op.Set("ring_id", -1);
  return op.As("take_part");
}

OpImport::Slots Receive(OpImport& op) {
  const Shape shape = op.Get("out_shape", Ints());
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    Fail(ErrorType::kUnimplemented, "op {}: out_shape {} is not known before the first step",
         op.desc().type, ToString(shape));
  }
  op.Set("shape_concat", shape);
  op.Set("ranks", Ints{std::ssize(shape)});
  op.Set("dtypes", Ints{op.Int("dtype", Code(DType::kFloat32))});
  return AsCollective(op, "send_recv");
}

// Each member has an equal shard of the classes, in the order of the group.
Attributes ShardedClasses(OpImport& op, std::string_view scores) {
  const Shape shape = op.builder().TypeOf(op.Input(scores)).shape;
  Require(!shape.empty(), "op {}: {} must not be a scalar", op.desc().type, scores);
  Attributes range = {{"split_ring", op.Int("ring_id", 0)},
                      {"classes", Elements(Shape{shape.back(), op.Int("nranks", 1)})}};
  for (const auto& [name, value] : range) op.Set(name, value);
  return range;
}

OpImport::Slots ShardedCrossEntropy(OpImport& op) {
  const Attributes range = ShardedClasses(op, "Logits");
  const ValueId own = op.Emit("split_log_sum_exp", {{"Logits", op.Input("Logits")}}, range);
  op.SetInput("LogSumExps", GatherLastAxis(op, own));
  OpImport::Slots outputs = op.As("split_cross_entropy");
  // Only the member that has a label gives its loss.
  for (ValueId& loss : outputs["Loss"]) {
    loss = op.Emit("c_allreduce_sum", {{"X", loss}}, {{"ring_id", op.Int("ring_id", 0)}});
  }
  return outputs;
}

// Paddle 2.6 leaves out the global size of the table, which synthetic ids need. The all-reduce that
// completes the result tells how many ranks have a shard.
OpImport::Slots ShardedEmbedding(OpImport& op) {
  const std::span<const OpDesc> following = op.context().following;
  const Shape table = op.builder().TypeOf(op.Input("W")).shape;
  const auto out = op.desc().outputs.find("Out");
  if (op.Int("vocab_size", -1) < 0 && !table.empty() && !following.empty() &&
      out != op.desc().outputs.end()) {
    const OpDesc& next = following.front();
    const bool completes = next.inputs.size() == 1 && next.inputs.begin()->second == out->second;
    for (const auto& [group_id, members] : op.context().group_sizes) {
      const auto named = next.attributes.find("ring_id");
      if (!completes || named == next.attributes.end() || named->second != Attribute(group_id))
        continue;
      op.Set("vocab_size", table.front() * members);
    }
  }
  return op.As("c_embedding");
}

}  // namespace

void AddParallelImportRules(ImportRules& rules) {
  rules["all_reduce"] = [](OpImport& op) {
    return ByReduceType(
        op, {{kSum, "c_allreduce_sum"}, {kMax, "c_allreduce_max"}, {kMin, "c_allreduce_min"}});
  };
  rules["reduce"] = [](OpImport& op) { return ByReduceType(op, {{kSum, "c_reduce_sum"}}); };
  rules["c_allreduce_avg"] = [](OpImport& op) { return Averaged(op, "c_allreduce_sum"); };
  rules["c_reduce_avg"] = [](OpImport& op) { return Averaged(op, "c_reduce_sum"); };
  rules["mp_allreduce_sum"] = CollectiveNamed("c_allreduce_sum");
  rules["broadcast"] = CollectiveNamed("c_broadcast");
  rules["all_gather"] = CollectiveNamed("c_allgather");
  rules["reduce_scatter"] = CollectiveNamed("c_reducescatter");
  rules["all_to_all"] = CollectiveNamed("alltoall");
  rules["send_v2"] = rules["p_send"] = CollectiveNamed("send_recv");
  rules["recv_v2"] = rules["p_recv"] = Receive;

  // Paddle writes the gradients of these three as one another and as an all-reduce.
  rules["c_identity"] = CollectiveNamed("assign");
  rules["c_concat"] = ConcatAcrossRanks;
  rules["c_split"] = OwnPart;

  rules["c_embedding"] = ShardedEmbedding;
  rules["c_softmax_with_cross_entropy"] = ShardedCrossEntropy;
  rules["c_softmax_with_cross_entropy_grad"] = [](OpImport& op) {
    ShardedClasses(op, "Softmax");
    return op.As("softmax_with_cross_entropy_grad");
  };
}

}  // namespace shakedown
