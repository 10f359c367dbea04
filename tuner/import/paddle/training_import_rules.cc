// The ops that mixed precision, recomputation, clipping and gradient merge add to a program.

#include <algorithm>

#include "graph/contents.h"
#include "ops/constant/constant.h"
#include "tuner/import/paddle/import_rules.h"

namespace shakedown {
namespace {

ValueId InType(OpImport& op, ValueId value, DType dtype) {
  const DType own = op.builder().TypeOf(value).dtype;
  if (own == dtype) return value;
  return op.Emit("cast", {{"X", value}}, {{"in_dtype", Code(own)}, {"out_dtype", Code(dtype)}});
}

// With a master copy, that is what is updated, and the 16-bit parameter is rounded from it.
OpImport::Slots UpdateParameter(OpImport& op) {
  const std::string type = op.desc().type;
  op.SetInput("LearningRate", InType(op, op.Input("LearningRate"), DType::kFloat32));
  if (!op.Has("MasterParam")) return op.As(type);
  if (!op.Get("multi_precision", false)) {
    Fail(ErrorType::kUnimplemented, "op {}: MasterParam needs multi_precision=true", type);
  }
  const DType half = op.builder().TypeOf(op.Take("Param")).dtype;
  const ValueId master = op.Take("MasterParam");
  op.SetInput("Param", master);
  op.SetInput("Grad", InType(op, op.Input("Grad"), op.builder().TypeOf(master).dtype));
  op.Withhold("ParamOut");
  op.RenameOutput("MasterParamOut", "ParamOut");
  OpImport::Slots outputs = op.As(type);
  Require(outputs.contains("MasterParamOut"), "op {}: output MasterParamOut is missing", type);
  outputs["ParamOut"] = {
      op.Emit("cast", {{"X", outputs["MasterParamOut"]}}, {{"out_dtype", Code(half)}})};
  return outputs;
}

// Zero stands for a fresh seed in every step, which our random ops have without being told.
OpImport::Slots SeedValue(OpImport& op) {
  op.Set("shape", Ints{1});
  op.Set("dtype", Code(DType::kInt32));
  op.Set("str_value", std::to_string(op.Int("seed", 0)));
  return op.As("fill_constant");
}

// Ops that take one seed draw the same mask, so a recomputed dropout repeats the first.
OpImport::Slots SeededDropout(OpImport& op) {
  if (!op.Has("Seed")) return op.As("dropout");
  const ValueId seed = op.Take("Seed");
  Attributes folded = {{"seed", 0}};
  op.builder().Fold(Slot("Seed").Overrides("seed"), {seed}, folded);
  op.Set("seed", folded.at("seed"));
  op.Set("fix_seed", true);
  int64_t& id = op.context().random_ids.try_emplace(seed, -1).first->second;
  op.Set("random_id", id);
  OpImport::Slots outputs = op.As("dropout");
  id = std::get<int64_t>(op.added().at("random_id"));
  return outputs;
}

OpImport::Slots ClipByNorm(OpImport& op) {
  const ValueId x = op.Take("X");
  op.RequireAllTaken();
  const double most = op.Get("max_norm", 0.0);
  Require(most > 0, "op clip_by_norm: max_norm must be positive, not {}", most);
  const ValueId fp32 = InType(op, x, DType::kFloat32);
  const ValueId norm = op.Emit("sqrt", {{"X", op.Emit("squared_l2_norm", {{"X", fp32}})}});
  const ValueId limit = op.Emit("fill_constant", {}, {{"value", most}});
  const ValueId larger = op.Emit("elementwise_max", {{"X", norm}, {"Y", limit}});
  ValueId factor = op.Emit("elementwise_div", {{"X", limit}, {"Y", larger}});
  factor = op.Emit("reshape2", {{"X", factor}}, {{"shape", Ints()}});
  const ValueId clipped = op.Emit("elementwise_mul", {{"X", fp32}, {"Y", factor}});
  return {{"Out", {InType(op, clipped, op.builder().TypeOf(x).dtype)}}};
}

// Gradient merge clears its sums with this. Every other form of set_value is lowered.
OpImport::Slots SetWholeTensor(OpImport& op) {
  const ValueId input = op.Take("Input");
  op.RequireAllTaken();
  const Reals values = op.Get("values", Reals());
  return {{"Out", {op.Emit("fill_any_like", {{"X", input}}, {{"value", values.at(0)}})}}};
}

// A list of numbers would be copied with the program, so a long one becomes a shared tensor.
OpImport::Slots SharedConstant(OpImport& op) {
  const OpDef& def = op.builder().registry().Get("assign_value");
  const Op listed{.def = &def,
                  .attributes = CompleteAttributes(def, AttributesThatMatter(op.desc(), def))};
  const OpView view(op.builder().program(), listed);
  const TensorType type = TypeFromAttributes(view);
  HostTensor tensor = ConstantElements(view, type.dtype);
  if (type.elements() > kMaxKnownElements && tensor.type.elements() == type.elements()) {
    for (const auto& [name, empty] : def.defaults) {
      if (name.ends_with("values")) op.Set(name, empty);
    }
    tensor.type = type;
    op.Set("tensor", Constant(std::move(tensor)));
  }
  return op.As(def.name);
}

}  // namespace

void AddTrainingImportRules(ImportRules& rules) {
  for (const char* type : {"sgd", "momentum", "adam", "adamw"}) rules[type] = UpdateParameter;
  rules["assign_value"] = SharedConstant;
  rules["seed"] = SeedValue;
  // Paddle's spelling, for the gradient of fake quantization.
  rules["stright_throuth_estimator_grad"] = [](OpImport& op) {
    op.RenameInput("Out@GRAD", "X");
    op.RenameOutput("X@GRAD", "Out");
    return op.As("assign");
  };
  rules["sync_batch_norm"] = [](OpImport& op) {
    const auto is_shared = [](const auto& group) { return group.second > 1; };
    if (!op.Get("is_test", false) && std::ranges::any_of(op.context().group_sizes, is_shared))
      Fail(ErrorType::kUnimplemented, "op sync_batch_norm trains only on one rank");
    return op.As("batch_norm");
  };
  rules["dropout"] = SeededDropout;
  rules["clip_by_norm"] = ClipByNorm;
  rules["set_value"] = SetWholeTensor;
  // Zeros, so that no result depends on what the arena held.
  rules["empty"] = [](OpImport& op) { return op.As("fill_constant"); };
  // A kernel reads a tensor wherever it is.
  for (const char* type : {"memcpy", "memcpy_d2h", "share_data"}) {
    rules[type] = [](OpImport& op) { return op.As("assign"); };
  }
}

}  // namespace shakedown
