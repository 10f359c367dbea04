#include "ops/constant/constant.h"

#include <algorithm>
#include <cmath>

#include "base/strings.h"
#include "graph/half_float.h"
#include "ops/common/convert.h"
#include "ops/common/folding.h"
#include "ops/constant/family.h"

namespace shakedown {
namespace {

template <typename Number>
HostTensor TensorOf(const std::vector<Number>& numbers, DType dtype) {
  HostTensor tensor({AccumulationType(dtype), {std::ssize(numbers)}});
  VisitDType(tensor.type.dtype, [&](auto zero) {
    using T = decltype(zero);
    for (size_t i = 0; i < numbers.size(); ++i) tensor.As<T>()[i] = ConvertNumber<T>(numbers[i]);
  });
  return Downcast(std::move(tensor), dtype);
}

// `str_value` wins where it is set, since `value` is only a float.
HostTensor FillValue(const OpView& op, DType dtype) {
  const std::string& text = op.attributes().contains("str_value") ? op.String("str_value") : "";
  if (text.empty()) return TensorOf(Reals{op.Real("value")}, dtype);
  if (const std::optional<int64_t> whole = ParseInt(text)) return TensorOf(Ints{*whole}, dtype);
  const std::optional<double> real = ParseReal(text);
  Require(real.has_value(), "str_value '{}' is not a number", text);
  return TensorOf(Reals{*real}, dtype);
}

HostTensor ListedValues(const OpView& op, DType dtype) {
  if (const HostTensor* const dense = op.Dense("tensor")) {
    HostTensor flat = *dense;
    flat.type.shape = {dense->type.elements()};
    return flat;
  }
  for (const char* name : {"bool_values", "int32_values", "int64_values"}) {
    if (!op.IntList(name).empty()) return TensorOf(op.IntList(name), dtype);
  }
  for (const char* name : {"fp32_values", "fp64_values"}) {
    if (!op.RealList(name).empty()) return TensorOf(op.RealList(name), dtype);
  }
  // Paddle 3's one list for all types, which arrives as doubles.
  const Reals& values = op.RealList("values");
  if (!IsFloat(dtype) &&
      std::ranges::any_of(values, [](double x) { return std::abs(x) > 0x1p53; })) {
    Fail(ErrorType::kUnimplemented, "integer values past 2^53 are not supported");
  }
  return TensorOf(values, dtype);
}

// The numbers of a `range` op. Paddle gives its bounds as inputs, which must be known before step
// 0; the attributes stand in where they are left out.
struct Progression {
  explicit Progression(const OpView& op)
      : dtype(op.Has("Start") ? op.Type("Start").dtype : DTypeOfCode(op.Int("dtype"))),
        start(Bound(op, "Start", "start")),
        step(Bound(op, "Step", "step")) {
    const double steps = std::ceil((Bound(op, "End", "end") - start) / step);
    Require(steps >= 0 && steps <= kMaxElements, "steps of {} from {} do not reach the end", step,
            start);
    count = static_cast<int64_t>(steps);
  }

  static double Bound(const OpView& op, std::string_view slot, std::string_view attribute) {
    if (!op.Has(slot)) return op.Real(attribute);
    Require(op.Size(slot) == 1, "{} must hold one number", slot);
    const std::optional<int64_t> content = KnownElement<int64_t>(op, slot, 0);
    if (!content) {
      Fail(ErrorType::kUnimplemented, "input {} ({}) is not known before the first step", slot,
           op.NameOf(slot));
    }
    if (IsFloat(op.Type(slot).dtype)) return FromContent<double>(*content);
    const auto number = static_cast<double>(*content);
    if (std::abs(number) > 0x1p53) Fail(ErrorType::kUnimplemented, "{} is past 2^53", slot);
    return number;
  }

  HostTensor Elements() const {
    Reals numbers(count);
    for (int64_t i = 0; i < count; ++i) numbers[i] = start + static_cast<double>(i) * step;
    return TensorOf(numbers, dtype);
  }

  DType dtype;
  double start;
  double step;
  int64_t count;
};

void SetConstant(Inference& op, const TensorType& type) {
  const HostTensor elements = ConstantElements(op, type.dtype);
  op.Set("Out", type, Folded(type, [&]<typename T>(T, int64_t index) {
           return elements.As<T>()[index % elements.type.elements()];
         }));
}

void InferRange(Inference& op) {
  const Progression numbers(op);
  const TensorType type{numbers.dtype, {numbers.count}};
  CanBeKnown(type) ? SetConstant(op, type) : op.Set("Out", type);
}

void InferBatchSizeLike(Inference& op) {
  TensorType type = TypeFromAttributes(op);
  type.shape[NormalizeAxis(op.Int("output_dim_idx"), type.rank())] =
      op.Dims("Input")[NormalizeAxis(op.Int("input_dim_idx"), op.Rank("Input"))];
  SetConstant(op, type);
}

void InferAssignValue(Inference& op) {
  const TensorType type = TypeFromAttributes(op);
  if (const HostTensor* const dense = op.Dense("tensor")) {
    Require(dense->type == type, "a tensor of {} is given for {}", ToString(dense->type),
            ToString(type));
    if (!CanBeKnown(type)) return op.Set("Out", type);
  }
  const int64_t given = ListedValues(op, type.dtype).type.elements();
  Require(given == type.elements(), "{} values are given for {}", given, ToString(type));
  SetConstant(op, type);
}

void InferFillLike(Inference& op) {
  const int64_t code = op.Int("dtype");
  SetConstant(op, {code < 0 ? op.Type("X").dtype : DTypeOfCode(code), op.Dims("X")});
}

}  // namespace

HostTensor ConstantElements(const OpView& op, DType dtype) {
  if (op.def().name == "shape") return TensorOf(op.Dims("Input"), dtype);
  if (op.def().name == "size") return TensorOf(Ints{op.Size("Input")}, dtype);
  if (op.def().name == "range") return Progression(op).Elements();
  return op.def().name == "assign_value" ? ListedValues(op, dtype) : FillValue(op, dtype);
}

ValueId EmitConstant(Builder& builder, HostTensor tensor) {
  const TensorType type = tensor.type;
  return builder.Emit("assign_value", {},
                      {{"shape", type.shape},
                       {"dtype", Code(type.dtype)},
                       {"tensor", Constant(std::move(tensor))}});
}

std::vector<Slot> ShapeInputs() {
  return {Slot("ShapeTensorList").Overrides("shape"), Slot("ShapeTensor").Overrides("shape")};
}

TensorType TypeFromAttributes(const OpView& op) {
  return {DTypeOfCode(op.Int("dtype")), op.IntList("shape")};
}

void DefineConstants(OpRegistry& ops) {
  const int64_t float32 = Code(DType::kFloat32);
  OpDef fill{.name = "fill_constant",
             .inputs = ShapeInputs(),
             .outputs = {"Out"},
             .defaults = {{"shape", Ints()}, {"dtype", float32}, {"value", 0.0}, {"str_value", ""}},
             .infer = [](Inference& op) { SetConstant(op, TypeFromAttributes(op)); }};
  fill.inputs.push_back(Slot("ValueTensor").Overrides("value"));
  ops.Add(fill);

  fill.name = "fill_constant_batch_size_like";
  fill.inputs = {Slot("Input").ShapeOnly()};
  fill.defaults.insert({{"input_dim_idx", 0}, {"output_dim_idx", 0}});
  fill.infer = InferBatchSizeLike;
  ops.Add(fill);

  const auto bound = [](const char* name) { return Slot(name).Optional().ShapeOnly(); };
  ops.Add(
      {.name = "range",
       .inputs = {bound("Start"), bound("End"), bound("Step")},
       .outputs = {"Out"},
       .defaults = {{"start", 0.0}, {"end", 0.0}, {"step", 1.0}, {"dtype", Code(DType::kInt64)}},
       .infer = InferRange});

  ops.Add({.name = "size",
           .inputs = {Slot("Input").ShapeOnly()},
           .outputs = {"Out"},
           .infer = [](Inference& op) {
             SetConstant(op, {DType::kInt64, {}});
           }});

  ops.Add({.name = "fill_any_like",
           .older_names = {"fill_zeros_like"},
           .inputs = {Slot("X").ShapeOnly()},
           .outputs = {"Out"},
           .defaults = {{"value", 0.0}, {"dtype", -1}},
           .infer = InferFillLike,
           .sharding = [](const OpView& op) {
             return ElementwiseSharding(op, {"X", "Out"});
           }});

  ops.Add({.name = "assign_value",
           .outputs = {"Out"},
           .defaults = {{"shape", Ints()},
                        {"dtype", float32},
                        {"bool_values", Ints()},
                        {"int32_values", Ints()},
                        {"int64_values", Ints()},
                        {"fp32_values", Reals()},
                        {"fp64_values", Reals()},
                        {"values", Reals()},
                        {"tensor", Constant()}},
           .infer = InferAssignValue});

  ops.Add({.name = "shape",
           .inputs = {Slot("Input").ShapeOnly()},
           .outputs = {"Out"},
           .infer = [](Inference& op) {
             SetConstant(op, {DType::kInt32, {op.Rank("Input")}});
           }});
}

}  // namespace shakedown
