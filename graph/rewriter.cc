#include "graph/rewriter.h"

namespace shakedown {

Rewriter::Rewriter(const OpRegistry& registry, const Program& source)
    : source_(source), builder_(registry), mapped_(source.values.size(), kNoValue) {
  for (const State& state : source.state) {
    if (state.in == kNoValue) continue;
    mapped_[state.in] = builder_.Load(state.name, source.type(state.in), state.is_parameter);
  }
}

Values Rewriter::Mapped(Values old) const {
  for (ValueId& value : old) value = Mapped(value);
  return old;
}

void Rewriter::Replace(ValueId old, ValueId replacement) {
  mapped_.at(old) = builder_.Name(replacement, source_.name(old));
}

void Rewriter::Copy(const Op& op, const Attributes& changes) {
  Arguments inputs;
  for (size_t slot = 0; slot < op.inputs.size(); ++slot) {
    inputs.emplace_back(op.def->inputs[slot].name, Mapped(op.inputs[slot]));
  }
  Strings outputs;
  for (size_t slot = 0; slot < op.outputs.size(); ++slot) {
    if (!op.outputs[slot].empty()) outputs.push_back(op.def->outputs[slot].name);
  }
  Attributes attributes = changes;
  attributes.insert(op.attributes.begin(), op.attributes.end());

  const Values before = Flatten(op.outputs);
  const Values after =
      Flatten(builder_.Add(op.def->name, inputs, attributes, outputs).op().outputs);
  for (size_t i = 0; i < before.size(); ++i) Replace(before[i], after.at(i));
}

void Rewriter::RewriteBlock(const std::vector<Op>& ops, const Rule& rule) {
  for (const Op& op : ops) {
    if (IsConditional(op)) {
      builder_.BeginBody();
      RewriteBlock(op.body, rule);
    }
    builder_.SetRole(op.role);
    builder_.SetCallStack(op.call_stack);
    if (!IsConditional(op)) {
      rule(op);
      continue;
    }
    const OpView view(source_, op);
    const Values results = builder_.AddConditional(Mapped(view.Operand("Cond")), builder_.EndBody(),
                                                   Mapped(view.Operands("Old")), Mapped(op.yields));
    for (int i = 0; i < view.Count("Out"); ++i) Replace(view.Operand("Out", i), results[i]);
  }
}

Program Rewriter::Run(const Rule& rule, const std::function<void()>& finish) {
  for (const ValueId feed : source_.feeds) {
    if (mapped_[feed] == kNoValue) Replace(feed, builder_.Feed("", source_.type(feed)));
  }
  RewriteBlock(source_.ops, rule);
  if (finish) finish();
  for (const State& state : source_.state) {
    if (state.out != kNoValue) builder_.Store(state.name, Mapped(state.out), state.is_parameter);
  }
  for (const ValueId output : source_.outputs) builder_.Output(Mapped(output));
  return std::move(builder_).Finish();
}

}  // namespace shakedown
