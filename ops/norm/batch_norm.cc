#include "ops/norm/batch_norm.h"

#include "graph/gradient_builder.h"
#include "graph/half_float.h"
#include "ops/norm/family.h"

namespace shakedown {
namespace {

// Checks the inputs, and returns the type of a tensor with one number for each channel.
TensorType PerChannel(const Inference& op) {
  op.RequireFloat("X");
  Require(op.Real("epsilon") >= 0, "epsilon must not be negative");
  TensorType type{AccumulationType(op.Type("X").dtype), {op.Dims("X")[ChannelAxis(op)]}};
  for (const char* slot : {"Scale", "Bias", "Mean", "Variance", "SavedMean", "SavedVariance"}) {
    op.RequireType(slot, type);
  }
  return type;
}

void InferBatchNorm(Inference& op) {
  const TensorType per_channel = PerChannel(op);
  op.Set("Y", op.Type("X"));
  // As in Paddle, SavedVariance holds the inverse of the standard deviation.
  for (const char* slot : {"MeanOut", "VarianceOut", "SavedMean", "SavedVariance"}) {
    op.Set(slot, per_channel);
  }
  op.Set("ReserveSpace", {per_channel.dtype, {0}});
}

void InferBatchNormGrad(Inference& op) {
  const TensorType per_channel = PerChannel(op);
  op.RequireType("Y@GRAD", op.Type("X"));
  op.Set("X@GRAD", op.Type("X"));
  op.Set("Scale@GRAD", per_channel);
  op.Set("Bias@GRAD", per_channel);
}

// Statistics over the batch tie its samples together, so only the channels can be sharded.
ShardingRule BatchNormSharding(const OpView& op) {
  std::string whole(op.Rank("X"), '.');
  whole[ChannelAxis(op)] = 'c';
  ShardingRule rule{.mixes_samples = true};
  for (const auto* slots : {&op.def().inputs, &op.def().outputs}) {
    for (const Slot& slot : *slots) {
      if (slot.name == "ReserveSpace" || !op.Has(slot.name)) continue;
      rule.of_slot[slot.name] = op.Rank(slot.name) == 1 ? "c" : whole;
    }
  }
  return rule;
}

}  // namespace

int ChannelAxis(const OpView& op) {
  const std::string& layout = op.String("data_layout");
  Require(layout == "NCHW" || layout == "NHWC" || layout == "AnyLayout",
          "there is no data_layout '{}'", layout);
  Require(op.Rank("X") >= 2, "X must have a batch and channels, but is {}", ToString(op.Type("X")));
  return layout == "NHWC" ? op.Rank("X") - 1 : 1;
}

bool UsesRunningStatistics(const OpView& op) {
  return op.Bool("use_global_stats") || (op.Bool("is_test") && !op.Bool("trainable_statistics"));
}

float RunningVarianceFactor(const OpView& op) {
  const int64_t count = op.Size("X") / op.Size("Scale");
  if (!op.Bool("unbiased_running_variance") || count == 1) return 1;
  return static_cast<float>(count) / static_cast<float>(count - 1);
}

void DefineBatchNorm(OpRegistry& ops) {
  const auto unused = [](const char* name) { return Slot(name).Optional().ShapeOnly(); };
  OpDef def{.name = "batch_norm",
            .inputs = {"X", Slot("Scale").Fp32().Typically(0.5, 1.5), Slot("Bias").Fp32(),
                       Slot("Mean").Fp32(), Slot("Variance").Fp32().Typically(0.5, 1.5)},
            .outputs = {"Y", "MeanOut", "VarianceOut", "SavedMean", "SavedVariance",
                        unused("ReserveSpace")},
            .defaults = {{"momentum", 0.9F},
                         {"epsilon", 1e-5F},
                         {"data_layout", "NCHW"},
                         {"is_test", false},
                         {"use_global_stats", false},
                         {"trainable_statistics", false},
                         {"unbiased_running_variance", false}},
            .fixed = {{"fuse_with_relu", false}},
            .infer = InferBatchNorm,
            .gradient = UseGradOp,
            .sharding = BatchNormSharding,
            .precision = Precision::kFull,
            .overwrites = {{"Y", "X"}, {"MeanOut", "Mean"}, {"VarianceOut", "Variance"}}};
  ops.Add(def);

  def.name = "batch_norm_grad";
  def.inputs = {"X", Slot("Scale").Fp32(), Slot("SavedMean").Fp32(), Slot("SavedVariance").Fp32(),
                "Y@GRAD"};
  for (const char* name : {"Bias", "Mean", "Variance", "MeanOut", "VarianceOut", "ReserveSpace"}) {
    def.inputs.push_back(unused(name).Fp32());
  }
  def.outputs = {Slot("X@GRAD").Optional(), Slot("Scale@GRAD").Optional(),
                 Slot("Bias@GRAD").Optional()};
  def.infer = InferBatchNormGrad;
  def.gradient = {};
  def.overwrites = {{"X@GRAD", "Y@GRAD"}};
  ops.Add(def);
}

}  // namespace shakedown
