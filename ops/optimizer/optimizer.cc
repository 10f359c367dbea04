#include "ops/optimizer/optimizer.h"

#include "graph/half_float.h"
#include "graph/op_view.h"
#include "runtime/cpu/upcast_kernels.h"

namespace shakedown {

void RequireOne(const Inference& op, std::string_view slot, DType dtype) {
  const TensorType one{dtype, {1}};
  if (op.Has(slot) && !one.Holds(op.Type(slot))) op.RequireType(slot, one);
}

OpDef OptimizerDef(std::string name, const Strings& moments, const Strings& scalars,
                   Attributes defaults) {
  OpDef def{.name = std::move(name),
            .inputs = {"Param", "Grad", Slot("LearningRate").Fp32().Typically(1e-3, 1e-3)},
            .defaults = std::move(defaults),
            .precision = Precision::kFull,
            .keeps_zeros = true,
            .traits = {Trait::kOptimizerUpdate}};
  Strings updated = {"Param"};
  Strings like_param = {"Param", "ParamOut", "Grad"};
  for (const std::string& moment : moments) {
    def.inputs.push_back(Slot(moment).Fp32().Typically(0, 0));
    updated.push_back(moment);
    like_param.insert(like_param.end(), {moment, moment + "Out"});
  }
  for (const std::string& scalar : scalars) {
    def.inputs.push_back(Slot(scalar).Fp32().Typically(0.9, 0.9));
    updated.push_back(scalar);
  }
  for (const std::string& slot : updated) {
    def.outputs.emplace_back(slot + "Out");
    def.overwrites.push_back({slot + "Out", slot});
  }

  def.inputs.push_back(Slot("SkipUpdate").Optional());
  def.inputs.push_back(Slot("HalfParam").Optional().ShapeOnly());
  def.outputs.push_back(Slot("HalfParamOut").Optional());
  def.infer = [=](Inference& op) {
    for (const char* slot : {"Param", "LearningRate"}) op.RequireFloat(slot);
    op.RequireSize("LearningRate", 1);
    RequireOne(op, "SkipUpdate", DType::kBool);
    Require(op.Type("Param").Holds(op.Type("Grad")), "Grad ({}) is {} but Param is {}",
            op.NameOf("Grad"), ToString(op.Type("Grad")), ToString(op.Type("Param")));
    for (const std::string& moment : moments) {
      op.RequireType(moment, {AccumulationType(op.Type("Param").dtype), op.Dims("Param")});
    }
    for (const std::string& scalar : scalars) {
      op.RequireFloat(scalar);
      op.RequireSize(scalar, 1);
    }
    for (const std::string& slot : updated) op.Set(slot + "Out", op.Type(slot));
    if (!op.Has("HalfParam")) return;
    Require(IsHalfPrecision(op.Type("HalfParam").dtype), "HalfParam must be in half precision");
    op.RequireType("Param", {DType::kFloat32, op.Dims("HalfParam")});
    op.Set("HalfParamOut", op.Type("HalfParam"));
  };
  def.sharding = [=](const OpView& op) { return ElementwiseSharding(op, like_param); };
  return def;
}

bool UpdatesInFp32(const OpView& op) {
  return std::ranges::all_of(DataInputs(op.op()), [&](ValueId input) {
    const DType dtype = op.program().type(input).dtype;
    return dtype == DType::kFloat32 || dtype == DType::kBool;
  });
}

namespace {

Launch UnlessSkipped(const Binding& op, Launch update) {
  if (!op.Has("SkipUpdate")) return update;
  std::vector<Launch> copies;
  for (const auto& [output, input] : op.def().overwrites) {
    copies.push_back(op.device().BindCopy(op.Data<std::byte>(output), op.Data<std::byte>(input),
                                          op.Type(input).bytes()));
  }
  return [skips = op.Data<bool>("SkipUpdate"), update = std::move(update),
          keep = InSequence(std::move(copies))] { *skips ? keep() : update(); };
}

}  // namespace

Launch CompleteUpdate(const Binding& op, Launch update) {
  update = UnlessSkipped(op, std::move(update));
  if (!op.Has("HalfParamOut")) return update;
  return InSequence(
      {std::move(update),
       BindConversion(op.Type("HalfParamOut").dtype, op.Data<uint16_t>("HalfParamOut"),
                      op.Data("ParamOut"), op.Size("Param"), true)});
}

}  // namespace shakedown
