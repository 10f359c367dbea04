#include "tuner/import/torch/fx_graph.h"

namespace shakedown {

std::optional<DType> DTypeOf(TorchDType type) {
  switch (type) {
    case TorchDType::kUint8:
      return DType::kUint8;
    case TorchDType::kInt8:
      return DType::kInt8;
    case TorchDType::kInt16:
      return DType::kInt16;
    case TorchDType::kInt32:
      return DType::kInt32;
    case TorchDType::kInt64:
      return DType::kInt64;
    case TorchDType::kHalf:
      return DType::kFloat16;
    case TorchDType::kFloat:
      return DType::kFloat32;
    case TorchDType::kDouble:
      return DType::kFloat64;
    case TorchDType::kBool:
      return DType::kBool;
    case TorchDType::kBFloat16:
      return DType::kBFloat16;
  }
  return std::nullopt;
}

DType ComputedType(DType stored) {
  if (IsFloat(stored)) return DType::kFloat32;
  return stored == DType::kBool || stored == DType::kInt64 ? stored : DType::kInt32;
}

Shape TensorMeta::shape() const {
  Shape shape;
  for (const ArchiveDimension& dimension : sizes) shape.push_back(dimension.size);
  return shape;
}

bool TensorMeta::IsContiguous() const {
  const Shape all = shape();
  for (int i = 0; i < std::ssize(all); ++i) {
    if (all[i] > 1 && strides[i] != Elements(all, i + 1, std::ssize(all))) return false;
  }
  return true;
}

DType TensorMeta::dtype() const {
  const std::optional<DType> known = DTypeOf(type);
  if (!known)
    Fail(ErrorType::kUnimplemented, "complex, fp8 and wide unsigned tensors are not supported");
  return *known;
}

const TensorMeta& FxGraph::MetaOf(const std::string& name) const {
  const auto found = tensors.find(name);
  Require(found != tensors.end(), "the graph gives no type for {}", name);
  return found->second;
}

}  // namespace shakedown
