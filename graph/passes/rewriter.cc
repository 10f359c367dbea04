#include "graph/passes/rewriter.h"

#include <unordered_map>

namespace shakedown {

Rewriter::Rewriter(const OpRegistry& registry, const Program& source, Options options)
    : source_(source),
      builder_(registry, std::move(options.start)),
      mapped_(source.values.size(), kNoValue) {
  std::unordered_map<std::string, ValueId> loaded;
  for (const State& state : builder_.program().state) loaded[state.name] = state.last();
  for (const State& state : source.state) {
    if (state.in == kNoValue) continue;
    const TensorType type =
        options.state_type ? options.state_type(state.in) : source.type(state.in);
    mapped_[state.in] = loaded.contains(state.name)
                            ? loaded[state.name]
                            : builder_.Load(state.name, type, state.is_parameter);
    if (source.values[state.in].stop_gradient) builder_.StopGradient(mapped_[state.in]);
  }
}

Values Rewriter::Mapped(Values old) const {
  for (ValueId& value : old) value = Mapped(value);
  return old;
}

void Rewriter::Replace(ValueId old, ValueId replacement) {
  Alias(old, builder_.Name(replacement, source_.name(old), source_.values[old].gradient_of));
  if (source_.values[old].stop_gradient) builder_.StopGradient(replacement);
}

Arguments Rewriter::InputsOf(const Op& op,
                             const std::function<ValueId(const Slot&, ValueId)>& value_for) const {
  Arguments inputs;
  inputs.reserve(op.inputs.size());
  for (size_t index = 0; index < op.inputs.size(); ++index) {
    const Slot& slot = op.def->inputs[index];
    for (ValueId& value : inputs.emplace_back(slot.name, op.inputs[index]).values) {
      value = value_for ? value_for(slot, value) : Mapped(value);
    }
  }
  return inputs;
}

Values Rewriter::Clone(const Op& op, const Arguments& inputs, const Attributes& changes) {
  Values clones = Flatten(builder_.AddCopy(source_, op, inputs, changes).op().outputs);
  const Values originals = Flatten(op.outputs);
  for (size_t i = 0; i < std::min(originals.size(), clones.size()); ++i) {
    if (source_.values[originals[i]].stop_gradient) builder_.StopGradient(clones[i]);
  }
  return clones;
}

void Rewriter::Copy(const Op& op, const Arguments& inputs, const Attributes& changes) {
  const Values before = Flatten(op.outputs);
  const Values after = Clone(op, inputs, changes);
  for (size_t i = 0; i < before.size(); ++i) Replace(before[i], after.at(i));
}

void Rewriter::Copy(const Op& op) {
  if (!IsConditional(op)) return Copy(op, InputsOf(op));
  builder_.BeginBody();
  for (const Op& inner : op.body) {
    builder_.Follow(inner);
    Copy(inner);
  }
  builder_.Follow(op);
  const OpView view(source_, op);
  const Values results = builder_.AddConditional(Mapped(view.Operand("Cond")), builder_.EndBody(),
                                                 Mapped(view.Operands("Old")), Mapped(op.yields));
  for (int i = 0; i < view.Count("Out"); ++i) Replace(view.Operand("Out", i), results[i]);
}

Program Rewriter::Run(const Rule& rule, const std::function<void()>& finish) {
  for (const ValueId feed : source_.feeds) {
    if (mapped_[feed] == kNoValue) Replace(feed, builder_.Feed("", source_.type(feed)));
  }
  for (const Op& op : source_.ops) {
    builder_.Follow(op);
    rule(op);
  }
  if (finish) finish();
  for (const State& state : source_.state) {
    if (state.out != kNoValue) builder_.Store(state.name, Mapped(state.out), state.is_parameter);
  }
  for (const ValueId output : source_.outputs) builder_.Output(Mapped(output));
  return std::move(builder_).FinishUnverified();
}

}  // namespace shakedown
