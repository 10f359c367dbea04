#include "graph/backward.h"

#include <algorithm>
#include <unordered_map>

#include "graph/gradient_builder.h"

namespace shakedown {
namespace {

// Marks the floating-point values that a gradient can flow through to a source.
std::vector<bool> DependentValues(const Program& program, const Values& sources) {
  std::vector<bool> depends(program.values.size());
  for (const ValueId source : sources) depends[source] = !program.values[source].stop_gradient;
  const auto any_depends = [&](const Values& values) {
    return std::ranges::any_of(values, [&](ValueId value) { return depends[value]; });
  };
  const std::function<void(const std::vector<Op>&)> mark = [&](const std::vector<Op>& ops) {
    for (const Op& op : ops) {
      mark(op.body);
      bool reached = any_depends(op.yields);
      for (size_t slot = 0; slot < op.inputs.size(); ++slot) {
        reached |= !op.def->inputs[slot].shape_only && any_depends(op.inputs[slot]);
      }
      for (const ValueId output : Flatten(op.outputs)) {
        const Value& value = program.values[output];
        if (reached && IsFloat(value.type.dtype) && !value.stop_gradient) depends[output] = true;
      }
    }
  };
  mark(program.ops);
  return depends;
}

// Emits an op's gradient rule, and hands each term of an input's gradient to `add_term`.
void ApplyGradientRule(Builder& builder, const Op& op,
                       const std::function<bool(ValueId)>& is_wanted,
                       const std::function<ValueId(ValueId)>& gradient_of,
                       const std::function<void(ValueId, ValueId)>& add_term) {
  GradientBuilder::Slots known;
  GradientBuilder::Wanted wanted;
  for (size_t slot = 0; slot < op.inputs.size(); ++slot) {
    const Slot& input = op.def->inputs[slot];
    known[input.name] = op.inputs[slot];
    for (const ValueId value : op.inputs[slot])
      wanted[input.name].push_back(is_wanted(value) && !input.shape_only);
  }
  for (size_t slot = 0; slot < op.outputs.size(); ++slot) {
    const std::string& name = op.def->outputs[slot].name;
    known[name] = op.outputs[slot];
    for (const ValueId value : op.outputs[slot])
      known[GradName(name)].push_back(gradient_of(value));
  }
  for (const auto& [slot, gradients] :
       GradientBuilder(builder, *op.def, op.attributes, known, wanted).Run()) {
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (gradients[i] != kNoValue) add_term(known[slot][i], gradients[i]);
    }
  }
}

class BackwardPass {
 public:
  BackwardPass(Builder& builder, const Values& sources)
      : builder_(builder),
        depends_(DependentValues(builder.program(), sources)),
        terms_(depends_.size()),
        is_source_(depends_.size()) {
    for (const ValueId source : sources) is_source_[source] = true;
  }

  void Run(ValueId loss, ValueId scale) {
    const auto forward_ops = std::ssize(builder_.program().ops);
    const TensorType type = builder_.TypeOf(loss);
    terms_[loss] = {
        scale != kNoValue
            ? builder_.Emit("reshape2", {{"X", scale}}, {{"shape", type.shape}})
            : builder_.Emit("fill_constant", {},
                            {{"shape", type.shape}, {"dtype", Code(type.dtype)}, {"value", 1}})};
    for (auto i = forward_ops - 1; i >= 0; --i) {
      // A copy, since adding ops moves them.
      const Op op = builder_.program().ops[i];
      Differentiate(op);
    }
  }

  // The sum of what has flowed into a value, or kNoValue.
  ValueId GradientOf(ValueId value) {
    Values& terms = terms_[value];
    if (terms.empty()) return kNoValue;
    if (terms.size() > 1) terms = {builder_.Emit("sum", {{"X", terms}})};
    return builder_.NameGradient(terms.front(), builder_.program().name(value));
  }

 private:
  void Differentiate(const Op& op) {
    const auto flows = [&](ValueId output) { return depends_[output] && !terms_[output].empty(); };
    const bool reached = std::ranges::any_of(Flatten(op.outputs), flows);
    // Each pipeline stage that reads a weight must take part in its update, or its copy would go
    // stale. One whose uses are all detached adds zeros.
    const bool holds_copy =
        op.stage != kAnyStage &&
        std::ranges::any_of(DataInputs(op), [&](ValueId input) { return is_source_[input]; });
    if (!reached && !holds_copy) return;
    builder_.SetCallStack(op.call_stack);
    builder_.SetStage(op.stage);
    builder_.SetScope(op.scope);
    if (!reached) {
      const ValueId output = op.outputs[0][0];
      terms_[output] = {builder_.Emit("fill_any_like", {{"X", output}})};
    }

    ApplyGradientRule(
        builder_, op, [&](ValueId value) -> bool { return depends_[value]; },
        [&](ValueId value) { return GradientOf(value); },
        [&](ValueId value, ValueId term) { terms_[value].push_back(term); });
  }

  Builder& builder_;
  std::vector<bool> depends_;
  std::vector<Values> terms_;
  std::vector<bool> is_source_;
};

}  // namespace

Values ReachedByGradient(const Program& program, ValueId loss, const Values& sources) {
  const std::vector<bool> depends = DependentValues(program, sources);
  std::vector<bool> reached(depends.size());
  reached[loss] = depends[loss];
  for (auto op = program.ops.rbegin(); op != program.ops.rend(); ++op) {
    if (std::ranges::none_of(Flatten(op->outputs), [&](ValueId value) { return reached[value]; }))
      continue;
    for (const ValueId input : DataInputs(*op)) reached[input] = depends[input];
  }
  Values found = sources;
  std::erase_if(found, [&](ValueId source) { return !reached[source]; });
  return found;
}

Values AppendVectorJacobianProduct(Builder& builder, const std::vector<Op>& ops,
                                   const std::vector<std::pair<ValueId, ValueId>>& gradients,
                                   const Values& sources) {
  // Each value that depends on a source, with the terms of its gradient.
  std::unordered_map<ValueId, Values> terms;
  for (const ValueId source : sources) terms[source];
  const auto depends = [&](ValueId value) { return terms.contains(value); };
  const auto is_seeded = [&](ValueId value) {
    return std::ranges::count(gradients, value, &std::pair<ValueId, ValueId>::first) > 0;
  };
  for (const Op& op : ops) {
    if (std::ranges::none_of(DataInputs(op), depends)) continue;
    for (const ValueId output : Flatten(op.outputs)) {
      const Value& value = builder.program().values[output];
      if (IsFloat(value.type.dtype) && (!value.stop_gradient || is_seeded(output))) terms[output];
    }
  }
  const auto add_term = [&](ValueId value, ValueId term) {
    if (depends(value)) terms[value].push_back(term);
  };
  const auto flows = [&](ValueId value) { return depends(value) && !terms[value].empty(); };
  const auto gradient_of = [&](ValueId value) {
    if (!flows(value)) return kNoValue;
    Values& all = terms[value];
    if (all.size() > 1) all = {builder.Emit("sum", {{"X", all}})};
    return all.front();
  };
  for (const auto& [value, gradient] : gradients) add_term(value, gradient);
  for (auto last = ops.rbegin(); last != ops.rend(); ++last) {
    const Op& op = *last;
    if (std::ranges::any_of(Flatten(op.outputs), flows))
      ApplyGradientRule(builder, op, depends, gradient_of, add_term);
  }
  Values results;
  for (const ValueId source : sources) results.push_back(gradient_of(source));
  return results;
}

Values AppendBackward(Builder& builder, ValueId loss, const Values& sources, ValueId scale,
                      Role last_role) {
  const TensorType type = builder.TypeOf(loss);
  Require(IsFloat(type.dtype) && type.elements() == 1, "the loss {} must be one number, not {}",
          builder.program().name(loss), ToString(type));
  builder.SetRole(Role::kBackward);
  builder.SetScope(nullptr);
  builder.SetStage(kAnyStage);
  BackwardPass pass(builder, sources);
  pass.Run(loss, scale);
  builder.SetRole(last_role);
  builder.SetStage(kAnyStage);
  builder.SetCallStack(nullptr);
  builder.SetScope(nullptr);

  Values gradients;
  for (const ValueId source : sources) {
    ValueId gradient = pass.GradientOf(source);
    if (gradient == kNoValue) gradient = builder.Emit("fill_any_like", {{"X", source}});
    gradients.push_back(builder.NameGradient(gradient, builder.program().name(source)));
  }
  return gradients;
}

}  // namespace shakedown
