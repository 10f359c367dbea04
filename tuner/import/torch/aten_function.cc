#include "tuner/import/torch/aten_function.h"

#include <memory>

#include "tuner/import/torch/aten_call.h"

namespace shakedown {
namespace {

using aten::AliasedTensor;
using aten::AtenCall;
using aten::AtenLowering;
using aten::AtenLowerings;
using aten::FxFrame;

// Writes a value as an archive would have it, and adds its tensors to the frame.
struct AsFxArgument {
  FxFrame& frame;

  FxArgument operator()(const Expr& tensor) const {
    if (!tensor) return {};
    const std::string name = std::to_string(frame.tensors.size());
    frame.tensors[name] = std::make_shared<AliasedTensor>(tensor);
    return {.kind = FxArgument::Kind::kName, .text = name};
  }
  FxArgument operator()(int64_t number) const {
    return {FxArgument::Kind::kScalar, Scalar::Integer(number)};
  }
  FxArgument operator()(bool flag) const { return (*this)(int64_t{flag ? 1 : 0}); }
  FxArgument operator()(double number) const {
    return {FxArgument::Kind::kScalar, Scalar::Float(number)};
  }
  FxArgument operator()(const std::string& text) const {
    return {.kind = FxArgument::Kind::kText, .text = text};
  }
  template <typename Item>
  FxArgument operator()(const std::vector<Item>& items) const {
    FxArgument list{.kind = FxArgument::Kind::kList};
    for (const Item& item : items) list.items.push_back((*this)(item));
    return list;
  }
};

}  // namespace

Exprs CallAtenForAll(const std::string& name, const AtenArguments& arguments) {
  static const AtenLowerings lowerings;
  FxGraph graph;
  FxFrame frame{graph};
  FxNode node{.op = "aten." + name, .outputs = {"result"}};
  for (const auto& [key, value] : arguments)
    node.inputs.emplace_back(key, std::visit(AsFxArgument{frame}, value));
  const Expr first = frame.TensorNamed("0")->Read();
  graph.tensors["result"].type = first.is_float()                 ? TorchDType::kFloat
                                 : first.dtype() == DType::kBool  ? TorchDType::kBool
                                 : first.dtype() == DType::kInt64 ? TorchDType::kInt64
                                                                  : TorchDType::kInt32;
  AtenCall call(first.builder(), frame, node, name);
  const AtenLowering& lowering = lowerings.all().at(name);
  Exprs results = lowering.one != nullptr ? Exprs{lowering.one(call)} : lowering.several(call);
  if (const Strings unread = call.Unread(); !unread.empty())
    throw InternalError("aten." + name + " has no argument " + unread.front());
  return results;
}

}  // namespace shakedown
