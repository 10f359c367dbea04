#include "graph/op_view.h"

#include <algorithm>

#include "graph/contents.h"

namespace shakedown {
namespace {

template <typename T>
const T& GetAttribute(const Attributes& attributes, std::string_view name) {
  const auto found = attributes.find(name);
  const T* value = found == attributes.end() ? nullptr : std::get_if<T>(&found->second);
  if (value == nullptr) Fail(ErrorType::kFatal, "no attribute {} of the kind asked for", name);
  return *value;
}

}  // namespace

bool AttributeView::Bool(std::string_view name) const {
  return GetAttribute<bool>(attributes_, name);
}
int64_t AttributeView::Int(std::string_view name) const {
  return GetAttribute<int64_t>(attributes_, name);
}
double AttributeView::Real(std::string_view name) const {
  return GetAttribute<double>(attributes_, name);
}
const std::string& AttributeView::String(std::string_view name) const {
  return GetAttribute<std::string>(attributes_, name);
}
const Ints& AttributeView::IntList(std::string_view name) const {
  return GetAttribute<Ints>(attributes_, name);
}
const Reals& AttributeView::RealList(std::string_view name) const {
  return GetAttribute<Reals>(attributes_, name);
}
const HostTensor* AttributeView::Dense(std::string_view name) const {
  return GetAttribute<Constant>(attributes_, name).get();
}

const Values& OpView::Operands(std::string_view slot) const {
  static const Values none;
  if (const int input = FindSlot(def().inputs, slot); input >= 0) return op_.inputs[input];
  const int output = FindSlot(def().outputs, slot);
  return output >= 0 && output < std::ssize(op_.outputs) ? op_.outputs[output] : none;
}

ValueId OpView::Operand(std::string_view slot, int index) const {
  const Values& operands = Operands(slot);
  Require(index < std::ssize(operands), "{} is missing", slot);
  return operands[index];
}

std::vector<std::vector<Value>> Inference::Run(const Program& program, const Op& op) {
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    const Slot& slot = op.def->inputs[i];
    const Values& values = op.inputs[i];
    Require(slot.optional || !values.empty(), "input {} is missing", slot.name);
    Require(slot.variadic || values.size() <= 1, "input {} takes one tensor, not {}", slot.name,
            values.size());
    for (const ValueId value : values) {
      Require(slot.shape_only || program.type(value).elements() > 0, "input {} ({}) holds no data",
              slot.name, program.name(value));
    }
  }
  Inference inference(program, op);
  inference.outputs_.resize(op.def->outputs.size());
  op.def->infer(inference);
  return std::move(inference.outputs_);
}

void Inference::Set(std::string_view slot, TensorType type, std::optional<Ints> contents) {
  const auto index = static_cast<size_t>(FindSlot(def().outputs, slot));
  if (!def().outputs.at(index).shape_only) {
    Require(type.rank() <= kMaxRank, "{} would have rank {}; the limit is {}", slot, type.rank(),
            kMaxRank);
    if (type.elements() == 0) {
      Fail(ErrorType::kUnimplemented, "{} would be {}, and empty tensors are not supported", slot,
           ToString(type));
    }
  }
  if (contents && !CanBeKnown(type)) contents.reset();
  outputs_[index].push_back({.type = std::move(type), .contents = std::move(contents)});
}

void Inference::Refuse(std::string_view slot, const std::string& wanted) const {
  Fail(ErrorType::kInvalidArgument, "{} ({}) must {}, but is {}", slot, NameOf(slot), wanted,
       ToString(Type(slot)));
}

void Inference::RequireType(std::string_view slot, const TensorType& type) const {
  if (Has(slot) && Type(slot) != type) Refuse(slot, "be " + ToString(type));
}
void Inference::RequireFloat(std::string_view slot) const {
  if (Has(slot) && !IsFloat(Type(slot).dtype)) Refuse(slot, "hold floating-point numbers");
}
void Inference::RequireIndices(std::string_view slot) const {
  if (Has(slot) && !IsIndex(Type(slot).dtype)) Refuse(slot, "hold 32- or 64-bit integers");
}
void Inference::RequireRank(std::string_view slot, int rank) const {
  if (Has(slot) && Rank(slot) != rank) Refuse(slot, fmt::format("have rank {}", rank));
}
void Inference::RequireSize(std::string_view slot, int64_t elements) const {
  if (Has(slot) && Size(slot) != elements)
    Refuse(slot, fmt::format("have {} element(s)", elements));
}

ShardingRule ElementwiseSharding(const OpView& op, const Strings& slots) {
  ShardingRule rule;
  for (const std::string& slot : slots) rule.of_slot[slot] = Letters(op.Rank(slots.front()));
  return rule;
}

Cost CostOf(const OpView& op) {
  Cost cost;
  if (op.def().view || IsConditional(op.op())) return cost;
  for (const auto* slots : {&op.def().inputs, &op.def().outputs}) {
    for (const Slot& slot : *slots) {
      for (int i = 0; i < op.Count(slot.name) && !slot.shape_only; ++i) {
        const TensorType& type = op.Type(slot.name, i);
        cost.bytes += static_cast<double>(type.bytes());
        cost.flops = std::max(cost.flops, static_cast<double>(type.elements()));
      }
    }
  }
  if (op.def().flops) cost.flops = op.def().flops(op);
  return cost;
}

Cost ExecutedCostOf(const OpView& op) {
  return op.def().executed_cost ? op.def().executed_cost(op, CostOf(op)) : CostOf(op);
}

Cost ReadsOnlyItsResult(const OpView& op, Cost nominal) {
  if (op.Has("Out")) nominal.bytes = 2 * static_cast<double>(op.Type("Out").bytes());
  return nominal;
}

}  // namespace shakedown
