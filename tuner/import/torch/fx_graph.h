// Holds the FX graph of a torch.export archive as plain data, with the names that the archive uses.

#pragma once

#include <map>
#include <memory>

#include "graph/attribute.h"

namespace shakedown {

// The members of PyTorch's ScalarType that can be imported, by their numbers in an archive.
enum class TorchDType {
  kUint8 = 1,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kHalf,
  kFloat,
  kDouble,
  kBool = 12,
  kBFloat16
};

// Empty for complex, 8-bit floating-point and wide unsigned types.
std::optional<DType> DTypeOf(TorchDType type);
// The type that a program computes in: fp32 for every float, and at least 32 bits for an integer.
DType ComputedType(DType stored);

struct ArchiveDimension {
  // In the example that was exported. It is -1 if it depends on the data.
  int64_t size = 0;
  // SymPy's text, for a size that is dynamic.
  std::string symbol;
};

struct TensorMeta {
  TorchDType type = TorchDType::kFloat;
  std::vector<ArchiveDimension> sizes;
  Ints strides;
  int64_t storage_offset = 0;
  bool requires_grad = false;
  bool on_meta_device = false;

  Shape shape() const;
  bool IsContiguous() const;
  // Refuses a type that cannot be imported.
  DType dtype() const;
};

// A Python bool, int or float.
struct Scalar {
  double real = 0;
  // Exact, unless it is a float.
  int64_t integer = 0;
  bool is_float = false;

  static Scalar Integer(int64_t number) { return {static_cast<double>(number), number}; }
  static Scalar Float(double number) { return {number, 0, true}; }
};

struct FxGraph;

struct FxArgument {
  // A name is that of an input or of a node's result. Devices and the like are `kOther`.
  enum class Kind { kNone, kScalar, kText, kName, kList, kGraph, kOther };

  Kind kind = Kind::kNone;
  Scalar scalar;
  std::string text;
  std::vector<FxArgument> items;
  std::shared_ptr<const FxGraph> graph;
};

struct FxNode {
  // Such as "aten.add", without the overload.
  std::string op;
  std::string overload;
  // By their names in the op's schema.
  std::vector<std::pair<std::string, FxArgument>> inputs;
  // Those of a list follow each other. One that is None is empty.
  Strings outputs;
  // Such as "model.layers.0.mlp".
  std::string module;
};

struct FxGraph {
  std::vector<FxArgument> inputs;
  std::vector<FxArgument> outputs;
  std::vector<FxNode> nodes;
  std::map<std::string, TensorMeta> tensors;

  const TensorMeta& MetaOf(const std::string& name) const;
};

}  // namespace shakedown
