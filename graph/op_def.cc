#include "graph/op_def.h"

#include <algorithm>

#include "base/error.h"

namespace shakedown {

Slot Slot::Optional() const {
  Slot slot = *this;
  slot.optional = true;
  return slot;
}

Slot Slot::Variadic() const {
  Slot slot = *this;
  slot.variadic = true;
  return slot;
}

Slot Slot::ShapeOnly() const {
  Slot slot = *this;
  slot.shape_only = true;
  return slot;
}

Slot Slot::Fp32() const {
  Slot slot = *this;
  slot.fp32 = true;
  return slot;
}

Slot Slot::Overrides(std::string attribute_name) const {
  Slot slot = Optional().Variadic();
  slot.attribute = std::move(attribute_name);
  return slot;
}

Slot Slot::IndexesUpTo(std::function<int64_t(const OpView&)> limit) const {
  Slot slot = *this;
  slot.index_limit = std::move(limit);
  return slot;
}

Slot Slot::Typically(double low, double high) const {
  Slot slot = *this;
  slot.typical = {low, high};
  return slot;
}

std::string Letters(int rank) { return std::string("abcdefghij").substr(0, rank); }

int FindSlot(const std::vector<Slot>& slots, std::string_view name) {
  const auto found = std::ranges::find(slots, name, &Slot::name);
  return found == slots.end() ? -1 : static_cast<int>(found - slots.begin());
}

void OpRegistry::Add(OpDef def) {
  if (Find(def.name) != nullptr) {
    Fail(ErrorType::kAlreadyExists, "op {} is defined twice", def.name);
  }
  if (def.random) {
    // `split_ring` is the older way to say that the first dimension is sharded.
    def.defaults.insert({{"random_id", -1},
                         {"global_shape", Ints()},
                         {"split_rings", Ints()},
                         {"split_steps", Ints()},
                         {"split_ring", -1},
                         {"strided_shards", Ints()},
                         {"unstrided_shape", Ints()}});
  }
  for (const std::string& older : def.older_names) current_names_[older] = def.name;
  std::string name = def.name;
  defs_.emplace(std::move(name), std::move(def));
}

const OpDef* OpRegistry::Find(std::string_view name) const {
  const auto renamed = current_names_.find(name);
  const auto found = defs_.find(renamed == current_names_.end() ? name : renamed->second);
  return found == defs_.end() ? nullptr : &found->second;
}

const OpDef& OpRegistry::Get(std::string_view name) const {
  const OpDef* def = Find(name);
  if (def == nullptr) Fail(ErrorType::kUnimplemented, "unsupported op: {}", name);
  return *def;
}

bool OpRegistry::Ignores(std::string_view name) const {
  return std::ranges::find(ignored_, name) != ignored_.end();
}

}  // namespace shakedown
