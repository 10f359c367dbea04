#include "graph/gradient_builder.h"
#include "ops/common/class_range.h"
#include "ops/embedding/family.h"

namespace shakedown {
namespace {

// The older op wants its ids with a last dimension of 1, which the rows replace.
bool DropsLastDimension(const OpView& op) {
  return op.def().name == "lookup_table" || op.def().name == "lookup_table_grad";
}

int64_t RowsOf(const OpView& op) { return ClassRange::Classes(op, op.Dims("W")[0]); }

TensorType OutputType(const Inference& op) {
  op.RequireIndices("Ids");
  op.RequireFloat("W");
  op.RequireRank("W", 2);
  const int64_t padding = op.Int("padding_idx");
  Require(padding >= -1 && padding < RowsOf(op), "padding_idx {} is outside the table", padding);
  const int64_t frozen = op.Int("frozen_row");
  Require(frozen >= -1 && frozen < RowsOf(op), "frozen_row {} is outside the table", frozen);
  Require(padding < 0 || frozen < 0, "padding_idx and frozen_row exclude each other");
  if (op.attributes().contains("start_index")) {
    Require(op.Int("start_index") >= 0 && op.Int("start_index") < RowsOf(op),
            "start_index {} is outside the table", op.Int("start_index"));
  }
  TensorType type{op.Type("W").dtype, op.Dims("Ids")};
  if (DropsLastDimension(op)) {
    Require(type.rank() > 0 && type.shape.back() == 1, "the last dimension of Ids must be 1");
    type.shape.pop_back();
  }
  type.shape.push_back(op.Dims("W")[1]);
  return type;
}

ShardingRule ShardingRuleOf(const OpView& op) {
  const bool drops = DropsLastDimension(op);
  const std::string ids = Letters(op.Rank("Ids") - (drops ? 1 : 0));
  return {{{"Ids", drops ? ids + "." : ids},
           {"W", ".w"},
           {"W@GRAD", ".w"},
           {"Out", ids + "w"},
           {"Out@GRAD", ids + "w"}}};
}

}  // namespace

void DefineLookupTable(OpRegistry& ops) {
  const Slot ids = Slot("Ids").IndexesUpTo(RowsOf);
  for (const std::string name : {"lookup_table_v2", "lookup_table", "c_embedding"}) {
    OpDef def{.name = name,
              .inputs = {ids, "W"},
              .outputs = {"Out"},
              .defaults = {{"padding_idx", -1}, {"frozen_row", -1}},
              .fixed = {{"is_distributed", false}},
              .infer = [](Inference& op) { op.Set("Out", OutputType(op)); },
              .gradient = UseGradOp,
              .sharding = ShardingRuleOf,
              .keeps_zeros = true,
              .traits = {Trait::kEmbedding},
              .executed_cost = ReadsOnlyItsResult};
    def.defaults.merge(name == "c_embedding" ? Attributes{{"start_index", 0}, {"vocab_size", -1}}
                                             : ClassRange::Defaults());
    // Paddle's vocabulary-parallel embedding is sharded already.
    if (name == "c_embedding") def.traits = {};
    ops.Add(def);

    def.name += "_grad";
    def.inputs = {ids, Slot("W").ShapeOnly(), "Out@GRAD"};
    def.outputs = {"W@GRAD"};
    def.infer = [](Inference& op) {
      op.RequireType("Out@GRAD", OutputType(op));
      op.Set("W@GRAD", op.Type("W"));
    };
    def.gradient = {};
    ops.Add(def);
  }
}

}  // namespace shakedown
