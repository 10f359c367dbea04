#include "ops/constant/constant.h"

#include "graph/narrow_float.h"
#include "graph/strings.h"
#include "ops/constant/family.h"
#include "ops/convert.h"

namespace shakedown {
namespace {

template <typename Number>
HostTensor TensorOf(const std::vector<Number>& numbers, DType dtype) {
  HostTensor tensor({WideType(dtype), {std::ssize(numbers)}});
  VisitDType(tensor.type.dtype, [&](auto zero) {
    using T = decltype(zero);
    for (size_t i = 0; i < numbers.size(); ++i) tensor.As<T>()[i] = ConvertNumber<T>(numbers[i]);
  });
  return Narrowed(std::move(tensor), dtype);
}

// `str_value` wins where it is set, since `value` is only a float.
HostTensor FillValue(const OpView& op, DType dtype) {
  const std::string& text = op.def().name == "fill_constant" ? op.String("str_value") : "";
  if (text.empty()) return TensorOf(Reals{op.Real("value")}, dtype);
  if (const std::optional<int64_t> whole = ParseInt(text)) return TensorOf(Ints{*whole}, dtype);
  const std::optional<double> real = ParseReal(text);
  Require(real.has_value(), "str_value '{}' is not a number", text);
  return TensorOf(Reals{*real}, dtype);
}

HostTensor ListedValues(const OpView& op, DType dtype) {
  for (const char* name : {"bool_values", "int32_values", "int64_values"}) {
    if (!op.IntList(name).empty()) return TensorOf(op.IntList(name), dtype);
  }
  const Reals& narrow = op.RealList("fp32_values");
  return TensorOf(narrow.empty() ? op.RealList("fp64_values") : narrow, dtype);
}

void SetConstant(Inference& op, const TensorType& type) {
  const HostTensor elements = ConstantElements(op, type.dtype);
  std::optional<Ints> contents;
  if (IsIndex(type.dtype) && type.elements() <= kMaxRank) {
    contents.emplace();
    for (int64_t i = 0; i < type.elements(); ++i) {
      contents->push_back(ConvertNumber<int64_t>(elements.At(i % elements.type.elements())));
    }
  }
  op.Set("Out", type, contents);
}

void InferAssignValue(Inference& op) {
  const TensorType type = TypeFromAttributes(op);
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
  return op.def().name == "assign_value" ? ListedValues(op, dtype) : FillValue(op, dtype);
}

std::vector<Slot> ShapeInputs() {
  return {Slot("ShapeTensorList").Overrides("shape"), Slot("ShapeTensor").Overrides("shape")};
}

TensorType TypeFromAttributes(const OpView& op) {
  return {DTypeOfCode(op.Int("dtype")), op.IntList("shape")};
}

void DefineConstants(OpRegistry& ops) {
  const int64_t float32 = Code(DType::kFloat32);
  ops.Add({.name = "fill_constant",
           .inputs = ShapeInputs(),
           .outputs = {"Out"},
           .defaults = {{"shape", Ints()}, {"dtype", float32}, {"value", 0.0}, {"str_value", ""}},
           .infer = [](Inference& op) { SetConstant(op, TypeFromAttributes(op)); }});

  ops.Add({.name = "fill_any_like",
           .older_names = {"fill_zeros_like"},
           .inputs = {Slot("X").ShapeOnly()},
           .outputs = {"Out"},
           .defaults = {{"value", 0.0}, {"dtype", -1}},
           .infer = InferFillLike,
           .labels = [](const OpView& op) {
             return SameLabels(op, {"X", "Out"});
           }});

  ops.Add({.name = "assign_value",
           .outputs = {"Out"},
           .defaults = {{"shape", Ints()},
                        {"dtype", float32},
                        {"bool_values", Ints()},
                        {"int32_values", Ints()},
                        {"int64_values", Ints()},
                        {"fp32_values", Reals()},
                        {"fp64_values", Reals()}},
           .fixed = {{"values", Reals()}},
           .infer = InferAssignValue});

  ops.Add({.name = "shape",
           .inputs = {Slot("Input").ShapeOnly()},
           .outputs = {"Out"},
           .infer = [](Inference& op) {
             SetConstant(op, {DType::kInt32, {op.Rank("Input")}});
           }});
}

}  // namespace shakedown
