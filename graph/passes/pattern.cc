#include "graph/passes/pattern.h"

namespace shakedown {

Pattern Pattern::ResultOf(Trait trait) {
  Pattern pattern;
  pattern.trait_ = trait;
  return pattern;
}

Pattern Pattern::WithInput(std::string slot, Pattern operand) && {
  slots_.push_back(std::move(slot));
  operands_.push_back(std::move(operand));
  return std::move(*this);
}

Pattern Pattern::ThroughViews() && {
  through_views_ = true;
  return std::move(*this);
}

Pattern Pattern::BindTo(ValueId& value) && {
  bound_ = &value;
  return std::move(*this);
}

bool Pattern::Match(const UseDef& chains, ValueId value) const {
  Bindings bindings;
  if (!Match(chains, value, bindings)) return false;
  for (const auto& [bound, matched] : bindings) *bound = matched;
  return true;
}

bool Pattern::Match(const UseDef& chains, ValueId value, Bindings& bindings) const {
  const Op* op = chains.Producer(value);
  while (through_views_ && op != nullptr && op->def->view) {
    value = op->inputs[0][0];
    op = chains.Producer(value);
  }
  if (trait_ && (op == nullptr || !op->Is(*trait_))) return false;
  for (size_t i = 0; i < slots_.size(); ++i) {
    const int slot = op == nullptr ? -1 : FindSlot(op->def->inputs, slots_[i]);
    if (slot < 0 || op->inputs[slot].size() != 1 ||
        !operands_[i].Match(chains, op->inputs[slot][0], bindings))
      return false;
  }
  if (bound_ != nullptr) bindings.emplace_back(bound_, value);
  return true;
}

}  // namespace shakedown
