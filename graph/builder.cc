#include "graph/builder.h"

#include <algorithm>

#include "graph/contents.h"
#include "graph/verifier.h"

namespace shakedown {

namespace {

std::string NameOfResult(const Op& op, const Program& program) {
  return op.def->name + '_' + std::to_string(program.values.size());
}

void Overlay(const OpDef& def, const Attributes& given, Attributes& attributes) {
  for (const auto& [name, value] : given) {
    if (const auto fixed = def.fixed.find(name); fixed != def.fixed.end()) {
      if (Convert(value, fixed->second) == fixed->second) continue;
      Fail(ErrorType::kUnimplemented, "{}={} is not supported", name, ToString(value));
    }
    const auto known = attributes.find(name);
    Require(known != attributes.end(), "there is no attribute {}", name);
    std::optional<Attribute> converted = Convert(value, known->second);
    if (!converted) {
      Fail(ErrorType::kInvalidArgument, "attribute {} takes a value like {}, not {}", name,
           ToString(known->second), ToString(value));
    }
    known->second = *std::move(converted);
  }
}

}  // namespace

Attributes CompleteAttributes(const OpDef& def, const Attributes& given) {
  Attributes attributes = def.defaults;
  Overlay(def, given, attributes);
  return attributes;
}

void RequireValidInput(const std::string& name, const TensorType& type) {
  Within("variable " + name, [&] {
    Require(type.rank() <= kMaxRank, "rank {} is past the limit of {}", type.rank(), kMaxRank);
    Require(type.elements() > 0, "{} is empty", ToString(type));
  });
}

Builder::Builder(const OpRegistry& registry, Program start)
    : registry_(registry), program_(std::move(start)) {
  for (size_t i = 0; i < program_.state.size(); ++i) state_index_[program_.state[i].name] = i;
  ForEachOp(program_.ops, [&](const Op& op) {
    if (!op.def->random) return;
    next_random_id_ = std::max(next_random_id_, OpView(program_, op).Int("random_id") + 1);
  });
}

void Builder::Follow(const Op& op) {
  role_ = op.role;
  call_stack_ = op.call_stack;
  stage_ = op.stage;
  scope_ = op.scope;
  recomputed_ = op.recomputed;
}

ValueId Builder::AddValue(Value value) {
  program_.values.push_back(std::move(value));
  return static_cast<ValueId>(program_.values.size()) - 1;
}

ValueId Builder::AddInput(std::string name, TensorType type) {
  RequireValidInput(name, type);
  return AddValue({std::move(name), std::move(type)});
}

ValueId Builder::Feed(std::string name, TensorType type) {
  return program_.feeds.emplace_back(AddInput(std::move(name), std::move(type)));
}

State& Builder::StateNamed(const std::string& name, bool is_parameter) {
  const auto [entry, is_new] = state_index_.try_emplace(name, program_.state.size());
  if (is_new) program_.state.push_back({.name = name});
  State& state = program_.state[entry->second];
  state.is_parameter |= is_parameter;
  return state;
}

ValueId Builder::Load(const std::string& name, TensorType type, bool is_parameter) {
  State& state = StateNamed(name, is_parameter);
  Require(state.in == kNoValue, "variable {} is declared twice", name);
  state.in = AddInput(name, std::move(type));
  return state.in;
}

void Builder::Store(const std::string& name, ValueId value, bool is_parameter) {
  StateNamed(name, is_parameter).out = Name(value, name);
}

ValueId Builder::Name(ValueId value, std::string name, std::string gradient_of) {
  Value& named = program_.values[value];
  if (named.name != name || !gradient_of.empty()) named.gradient_of = std::move(gradient_of);
  named.name = std::move(name);
  return value;
}

void Builder::Fold(const Slot& slot, const Values& values, Attributes& attributes) const {
  Ints integers;
  Reals reals;
  for (const ValueId value : values) {
    const std::optional<Ints>& contents = program_.values[value].contents;
    if (!contents) {
      Fail(ErrorType::kUnimplemented, "input {} ({}) is not known before the first step", slot.name,
           program_.name(value));
    }
    const bool is_float = IsFloat(program_.type(value).dtype);
    for (const int64_t content : *contents) {
      if (!is_float) integers.push_back(content);
      reals.push_back(is_float ? FromContent<double>(content) : static_cast<double>(content));
    }
  }
  Attribute& attribute = attributes.at(slot.attribute);
  const bool one_real = reals.size() == 1 && !std::holds_alternative<Reals>(attribute);
  const std::optional<Attribute> converted = Convert(integers.size() == reals.size() ? integers
                                                     : one_real ? Attribute(reals.front())
                                                                : reals,
                                                     attribute);
  Require(converted.has_value(), "input {} must hold {}", slot.name,
          std::holds_alternative<Ints>(attribute) ? "integers" : "one number");
  attribute = *converted;
}

void Builder::Connect(Op& op, const Arguments& inputs) {
  const OpDef& def = *op.def;
  op.inputs.resize(def.inputs.size());
  for (const Argument& argument : inputs) {
    if (argument.values.empty()) continue;
    const int index = FindSlot(def.inputs, argument.slot);
    if (index < 0) Fail(ErrorType::kUnimplemented, "input {} is not supported", argument.slot);
    op.inputs[index] = argument.values;
  }
  // Of two slots that override one attribute, the later wins.
  for (size_t i = 0; i < def.inputs.size(); ++i) {
    if (def.inputs[i].attribute.empty() || op.inputs[i].empty()) continue;
    Fold(def.inputs[i], std::exchange(op.inputs[i], {}), op.attributes);
  }
  if (def.random) {
    auto& id = std::get<int64_t>(op.attributes.at("random_id"));
    if (id < 0) id = next_random_id_;
    Require(id <= INT32_MAX, "random_id {} is too large", id);
    next_random_id_ = std::max(next_random_id_, id + 1);
  }
}

OpView Builder::Add(std::string_view type, const Arguments& inputs, const Attributes& attributes,
                    const Strings& optional_outputs) {
  const OpDef& def = registry_.Get(type);
  try {
    Op op{.def = &def, .attributes = CompleteAttributes(def, attributes)};
    Connect(op, inputs);
    return Append(std::move(op), optional_outputs);
  } catch (...) {
    throw CurrentError().In("op " + def.name);
  }
}

OpView Builder::AddCopy(const Program& source, const Op& original, const Arguments& inputs,
                        const Attributes& changes) {
  try {
    Op op{.def = &registry_.Get(original.def->name), .attributes = original.attributes};
    Overlay(*op.def, changes, op.attributes);
    Connect(op, inputs);
    const auto is_alike = [&](ValueId now, ValueId before) {
      return program_.type(now) == source.type(before) &&
             program_.values[now].contents == source.values[before].contents;
    };
    const auto are_alike = [&](const Values& now, const Values& before) {
      return std::ranges::equal(now, before, is_alike);
    };
    if (!std::ranges::equal(op.inputs, original.inputs, are_alike) ||
        op.attributes != original.attributes) {
      Strings optional_outputs;
      for (size_t slot = 0; slot < original.outputs.size(); ++slot) {
        if (op.def->outputs[slot].optional && !original.outputs[slot].empty())
          optional_outputs.push_back(op.def->outputs[slot].name);
      }
      return Append(std::move(op), optional_outputs);
    }
    op.outputs = original.outputs;
    for (Values& slot : op.outputs) {
      for (ValueId& output : slot) {
        output = AddValue(
            {NameOfResult(op, program_), source.type(output), source.values[output].contents});
      }
    }
    return Place(std::move(op));
  } catch (...) {
    throw CurrentError().In("op " + original.def->name);
  }
}

OpView Builder::Append(Op op, const Strings& optional_outputs) {
  std::vector<std::vector<Value>> inferred = Inference::Run(program_, op);
  op.outputs.resize(inferred.size());
  for (size_t i = 0; i < inferred.size(); ++i) {
    const Slot& slot = op.def->outputs[i];
    if (slot.optional && std::ranges::count(optional_outputs, slot.name) == 0) continue;
    for (Value& value : inferred[i]) {
      value.name = NameOfResult(op, program_);
      op.outputs[i].push_back(AddValue(std::move(value)));
    }
  }
  return Place(std::move(op));
}

OpView Builder::Place(Op op) {
  op.role = role_;
  op.stage = stage_;
  op.scope = scope_;
  op.recomputed = recomputed_;
  op.call_stack = call_stack_;
  std::vector<Op>& block = open_bodies_.empty() ? program_.ops : open_bodies_.back();
  return {program_, block.emplace_back(std::move(op))};
}

ValueId Builder::Emit(std::string_view type, const Arguments& inputs,
                      const Attributes& attributes) {
  return Add(type, inputs, attributes).op().outputs.at(0).at(0);
}

void Builder::BeginBody() {
  Require(open_bodies_.size() < kMaxBlockDepth, "blocks nest deeper than the limit of {}",
          kMaxBlockDepth);
  open_bodies_.emplace_back();
}

std::vector<Op> Builder::EndBody() {
  std::vector<Op> body = std::move(open_bodies_.back());
  open_bodies_.pop_back();
  return body;
}

Values Builder::AddConditional(ValueId condition, std::vector<Op> body, Values old, Values yields) {
  Op op{.def = &ConditionalDef(),
        .inputs = {{condition}, std::move(old)},
        .body = std::move(body),
        .yields = std::move(yields)};
  return Within("op conditional_block", [&] { return Append(std::move(op), {}).Operands("Out"); });
}

Program Builder::Finish() && {
  Verify(program_);
  return std::move(program_);
}

}  // namespace shakedown
