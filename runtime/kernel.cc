#include "runtime/kernel.h"

#include <algorithm>

#include "base/strings.h"

namespace shakedown {
namespace {

bool AllTypes(const OpView& op, bool (*accepts)(DType)) {
  const auto accepted = [&](ValueId value) { return accepts(op.program().type(value).dtype); };
  return std::ranges::all_of(Flatten(op.op().inputs), accepted) &&
         std::ranges::all_of(Flatten(op.op().outputs), accepted);
}

}  // namespace

bool AllFloat32(const OpView& op) {
  return AllTypes(
      op, [](DType dtype) { return IsFloat(dtype) ? dtype == DType::kFloat32 : IsNative(dtype); });
}

bool NoFloat64(const OpView& op) {
  return AllTypes(
      op, [](DType dtype) { return IsFloat(dtype) ? dtype != DType::kFloat64 : IsNative(dtype); });
}

bool AllNative(const OpView& op) { return AllTypes(op, IsNative); }

bool AllNativeOrHalf(const OpView& op) {
  return AllTypes(op, [](DType dtype) { return IsNative(dtype) || IsFloat(dtype); });
}

Footprint Binding::footprint() const {
  const auto ranges = [&](const std::vector<Slot>& slots) {
    std::vector<ByteRange> found;
    for (const Slot& slot : slots) {
      for (int i = 0; i < Count(slot.name) && !slot.shape_only; ++i) {
        found.push_back(Bytes(slot.name, i));
      }
    }
    return found;
  };
  return {ranges(def().inputs), ranges(def().outputs)};
}

Strings KernelRegistry::ops() const {
  Strings names;
  for (const auto& [name, kernels] : kernels_) names.push_back(name);
  return names;
}

const Kernel* KernelRegistry::Find(const OpView& op) const {
  if (const auto found = kernels_.find(op.def().name); found != kernels_.end()) {
    for (const Kernel& kernel : found->second) {
      if (!kernel.supports || kernel.supports(op)) return &kernel;
    }
  }
  return nullptr;
}

const Kernel& KernelRegistry::Choose(const OpView& op) const {
  if (const Kernel* kernel = Find(op)) return *kernel;
  const auto types = [&](const std::vector<Values>& slots) {
    Strings names;
    for (const ValueId value : Flatten(slots)) names.push_back(ToString(op.program().type(value)));
    return Join(names);
  };
  Fail(ErrorType::kUnimplemented, "no {} kernel supports ({}) -> ({})", device_kind_,
       types(op.op().inputs), types(op.op().outputs));
}

}  // namespace shakedown
