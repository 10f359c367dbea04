#include "graph/serialization.h"

#include <algorithm>
#include <unordered_map>
#include "graph/builder.h"
#include "graph/program.pb.h"
#include "graph/verifier.h"
#include "graph/wire_limits.h"

namespace shakedown {

namespace {

using StoredSlots = google::protobuf::RepeatedPtrField<wire_ir::Op::Slot>;

void WriteType(const TensorType& type, wire_ir::Type& stored) {
  stored.set_dtype(static_cast<int>(type.dtype));
  stored.mutable_shape()->Add(type.shape.begin(), type.shape.end());
}

TensorType ReadType(const wire_ir::Type& stored) {
  // An output that only records a shape has one more dimension than its input.
  Require(stored.shape_size() <= kMaxRank + 1, "rank {} is past the limit of {}",
          stored.shape_size(), kMaxRank);
  TensorType type{DTypeOfCode(stored.dtype()), {stored.shape().begin(), stored.shape().end()}};
  Elements(type.shape);
  return type;
}

template <typename List>
const auto& EntryAt(const List& list, int64_t index, const char* what) {
  Require(index >= 0 && index < std::ssize(list), "there is no {} {}", what, index);
  return list[index];
}

class ProgramWriter {
 public:
  std::string Run(const Program& program) && {
    for (const Value& value : program.values) {
      wire_ir::Value& stored = *stored_.add_values();
      stored.set_name(value.name);
      WriteType(value.type, *stored.mutable_type());
      if (value.stop_gradient) stored.set_stop_gradient(true);
      if (!value.gradient_of.empty()) stored.set_gradient_of(value.gradient_of);
    }
    for (const State& state : program.state) {
      wire_ir::State& stored = *stored_.add_state();
      stored.set_name(state.name);
      stored.set_initial_value(state.in);
      stored.set_final_value(state.out);
      stored.set_is_parameter(state.is_parameter);
      stored.set_on_host(state.on_host);
      stored.set_is_tied_copy(state.is_tied_copy);
    }
    stored_.mutable_feeds()->Add(program.feeds.begin(), program.feeds.end());
    stored_.mutable_outputs()->Add(program.outputs.begin(), program.outputs.end());
    ForEachOp(program.ops, [&](const Op& op) { WriteOp(op, *stored_.add_ops()); });
    Require(stored_.ByteSizeLong() <= INT32_MAX, "a program cannot be larger than 2 GiB");
    return stored_.SerializeAsString();
  }

 private:
  // The position of a shared object in its table. `append` adds it when it is first seen.
  template <typename Append>
  uint32_t Intern(const void* object, int table_size, const Append& append) {
    const auto [entry, is_new] = positions_.try_emplace(object, table_size);
    if (is_new) append();
    return entry->second;
  }

  static void WriteSlots(const std::vector<Slot>& slots, const std::vector<Values>& values,
                         StoredSlots& stored) {
    for (size_t i = 0; i < slots.size(); ++i) {
      if (values[i].empty()) continue;
      wire_ir::Op::Slot& slot = *stored.Add();
      slot.set_name(slots[i].name);
      slot.mutable_values()->Add(values[i].begin(), values[i].end());
    }
  }

  static void WriteStrings(const Strings& strings, wire_ir::Strings& stored) {
    for (const std::string& text : strings) stored.add_items(text);
  }

  static void Write(bool flag, wire_ir::Attribute& stored) { stored.set_flag(flag); }
  static void Write(int64_t number, wire_ir::Attribute& stored) { stored.set_integer(number); }
  static void Write(double number, wire_ir::Attribute& stored) { stored.set_real(number); }
  static void Write(const std::string& text, wire_ir::Attribute& stored) { stored.set_text(text); }
  static void Write(const Ints& list, wire_ir::Attribute& stored) {
    stored.mutable_ints()->mutable_items()->Add(list.begin(), list.end());
  }
  static void Write(const Reals& list, wire_ir::Attribute& stored) {
    stored.mutable_reals()->mutable_items()->Add(list.begin(), list.end());
  }
  static void Write(const Strings& list, wire_ir::Attribute& stored) {
    WriteStrings(list, *stored.mutable_strings());
  }
  void Write(const Constant& constant, wire_ir::Attribute& stored) {
    const HostTensor* const tensor = constant.get();
    if (tensor == nullptr) return;
    stored.set_constant(Intern(tensor, stored_.constants_size(), [&] {
      wire_ir::Tensor& entry = *stored_.add_constants();
      WriteType(tensor->type, *entry.mutable_type());
      entry.set_data(tensor->bytes.data(), tensor->bytes.size());
    }));
  }

  void WriteOp(const Op& op, wire_ir::Op& stored) {
    stored.set_type(op.def->name);
    WriteSlots(op.def->inputs, op.inputs, *stored.mutable_inputs());
    WriteSlots(op.def->outputs, op.outputs, *stored.mutable_outputs());
    for (const auto& [name, attribute] : op.attributes) {
      wire_ir::Attribute& entry = *stored.add_attributes();
      entry.set_name(name);
      std::visit([&](const auto& value) { this->Write(value, entry); }, attribute);
    }
    stored.set_role(static_cast<uint32_t>(op.role));
    if (op.stage != kAnyStage) stored.set_stage(op.stage);
    if (op.recomputed) stored.set_recomputed(true);
    if (op.scope) {
      stored.set_scope(
          Intern(op.scope.get(), stored_.scopes_size(), [&] { stored_.add_scopes(*op.scope); }));
    }
    if (op.call_stack) {
      stored.set_call_stack(Intern(op.call_stack.get(), stored_.call_stacks_size(), [&] {
        WriteStrings(*op.call_stack, *stored_.add_call_stacks());
      }));
    }
    if (!op.body.empty()) stored.set_body_size(op.body.size());
    stored.mutable_yields()->Add(op.yields.begin(), op.yields.end());
  }

  wire_ir::Program stored_;
  std::unordered_map<const void*, uint32_t> positions_;
};

class ProgramReader {
 public:
  ProgramReader(const wire_ir::Program& stored, const OpRegistry& registry)
      : stored_(stored), registry_(registry) {
    for (const wire_ir::Tensor& entry : stored.constants())
      constants_.push_back(ReadConstant(entry));
    for (const std::string& scope : stored.scopes())
      scopes_.push_back(std::make_shared<const std::string>(scope));
    for (const wire_ir::Strings& frames : stored.call_stacks()) {
      call_stacks_.push_back(
          std::make_shared<const Strings>(frames.items().begin(), frames.items().end()));
    }
  }

  Program Run() && {
    Program program{.feeds = {stored_.feeds().begin(), stored_.feeds().end()},
                    .outputs = {stored_.outputs().begin(), stored_.outputs().end()}};
    program.values.reserve(stored_.values_size());
    for (const wire_ir::Value& value : stored_.values()) {
      program.values.push_back({.name = value.name(),
                                .type = ReadType(value.type()),
                                .stop_gradient = value.stop_gradient(),
                                .gradient_of = value.gradient_of()});
    }
    Values inputs = program.feeds;
    for (const wire_ir::State& state : stored_.state()) {
      program.state.push_back({state.name(), state.initial_value(), state.final_value(),
                               state.is_parameter(), state.on_host(), state.is_tied_copy()});
      if (state.initial_value() != kNoValue) inputs.push_back(state.initial_value());
    }
    for (const ValueId input : inputs) {
      const Value& value = EntryAt(program.values, input, "value");
      RequireValidInput(value.name, value.type);
    }
    while (next_op_ < stored_.ops_size()) program.ops.push_back(ReadOp(0));
    VerifyAndFoldShapes(program);
    return program;
  }

 private:
  static Constant ReadConstant(const wire_ir::Tensor& stored) {
    const TensorType type = ReadType(stored.type());
    const std::string& data = stored.data();
    Require(type.bytes() == std::ssize(data), "a constant of {} has {} bytes", ToString(type),
            data.size());
    Require(type.dtype != DType::kBool ||
                std::ranges::all_of(data, [](char flag) { return flag == 0 || flag == 1; }),
            "a constant holds a bool that is neither 0 nor 1");
    HostTensor tensor(type);
    std::ranges::copy(std::as_bytes(std::span(data)), tensor.bytes.begin());
    return Constant(std::move(tensor));
  }

  Attribute ReadAttribute(const wire_ir::Attribute& stored) const {
    switch (stored.value_case()) {
      case wire_ir::Attribute::kFlag:
        return stored.flag();
      case wire_ir::Attribute::kInteger:
        return stored.integer();
      case wire_ir::Attribute::kReal:
        return stored.real();
      case wire_ir::Attribute::kText:
        return stored.text();
      case wire_ir::Attribute::kInts:
        return Ints(stored.ints().items().begin(), stored.ints().items().end());
      case wire_ir::Attribute::kReals:
        return Reals(stored.reals().items().begin(), stored.reals().items().end());
      case wire_ir::Attribute::kStrings:
        return Strings(stored.strings().items().begin(), stored.strings().items().end());
      case wire_ir::Attribute::kConstant:
        return EntryAt(constants_, stored.constant(), "constant");
      case wire_ir::Attribute::VALUE_NOT_SET:
        break;
    }
    return Constant();
  }

  static std::vector<Values> ReadSlots(const StoredSlots& stored, const std::vector<Slot>& slots) {
    std::vector<Values> values(slots.size());
    for (const wire_ir::Op::Slot& slot : stored) {
      const int index = FindSlot(slots, slot.name());
      // A builder folds an input that overrides an attribute, so no program has one.
      if (index < 0 || !slots[index].attribute.empty())
        Fail(ErrorType::kUnimplemented, "its input or output {} is not supported", slot.name());
      values[index].assign(slot.values().begin(), slot.values().end());
    }
    return values;
  }

  Op ReadOp(int depth) {
    const wire_ir::Op& stored = EntryAt(stored_.ops(), next_op_++, "op");
    const bool is_conditional = stored.type() == ConditionalDef().name;
    Op op{.def = is_conditional ? &ConditionalDef() : &registry_.Get(stored.type()),
          .yields = {stored.yields().begin(), stored.yields().end()},
          .stage = stored.stage(),
          .recomputed = stored.recomputed()};
    Within("op " + stored.type(), [&] {
      op.inputs = ReadSlots(stored.inputs(), op.def->inputs);
      op.outputs = ReadSlots(stored.outputs(), op.def->outputs);
      Attributes given;
      for (const wire_ir::Attribute& entry : stored.attributes())
        given[entry.name()] = ReadAttribute(entry);
      op.attributes = CompleteAttributes(*op.def, given);
      if (op.def->random) {
        const int64_t id = AttributeView(op.attributes).Int("random_id");
        Require(id >= 0 && id <= INT32_MAX, "random_id {} is out of range", id);
      }
      Require(stored.role() <= static_cast<uint32_t>(Role::kOptimize) && op.stage >= kAnyStage &&
                  (is_conditional || (stored.body_size() == 0 && op.yields.empty())),
              "its role, stage or body is damaged");
      op.role = static_cast<Role>(stored.role());
      if (stored.has_scope()) op.scope = EntryAt(scopes_, stored.scope(), "scope");
      if (stored.has_call_stack())
        op.call_stack = EntryAt(call_stacks_, stored.call_stack(), "call stack");
    });
    Require(!is_conditional || depth < kMaxBlockDepth, "blocks nest deeper than the limit of {}",
            kMaxBlockDepth);
    while (op.body.size() < stored.body_size()) op.body.push_back(ReadOp(depth + 1));
    return op;
  }

  const wire_ir::Program& stored_;
  const OpRegistry& registry_;
  std::vector<Constant> constants_;
  std::vector<ModuleScope> scopes_;
  std::vector<CallStack> call_stacks_;
  int next_op_ = 0;
};

}  // namespace

std::string Serialize(const Program& program) { return ProgramWriter().Run(program); }

std::vector<DeclaredVariable> VariablesOf(const Program& program) {
  std::vector<DeclaredVariable> variables;
  for (const State& state : program.state) {
    const TensorType& type = program.type(state.in == kNoValue ? state.out : state.in);
    variables.push_back({state.name, Code(type.dtype), type.shape, state.is_parameter});
  }
  return variables;
}

struct StoredProgram::Message {
  google::protobuf::Arena arena;
  wire_ir::Program& program = *wire_ir::Program::default_instance().New(&arena);
};

StoredProgram::StoredProgram(std::string_view bytes) : message_(std::make_unique<Message>()) {
  EntryCounter count_op("ops", kMaxStoredOps);
  EntryCounter count_value("variables", kMaxStoredValues);
  EntryCounter count_other("persistable variables, constants and scopes", kMaxStoredValues);
  ForEachNestedField(bytes, [&](int field, std::string_view /*entry*/) {
    (field == wire_ir::Program::kOpsFieldNumber      ? count_op
     : field == wire_ir::Program::kValuesFieldNumber ? count_value
                                                     : count_other)();
  });
  wire_ir::Program& program = message_->program;
  Require(program.ParsePartialFromArray(bytes.data(), static_cast<int>(bytes.size())) &&
              program.IsInitialized(),
          "it is damaged");
}

StoredProgram::~StoredProgram() = default;

Strings StoredProgram::OpTypes() const {
  Strings types;
  for (const wire_ir::Op& op : message_->program.ops()) types.push_back(op.type());
  return types;
}

std::vector<DeclaredVariable> StoredProgram::Variables() const {
  const wire_ir::Program& program = message_->program;
  std::vector<DeclaredVariable> variables;
  for (const wire_ir::State& state : program.state()) {
    const ValueId value =
        state.initial_value() == kNoValue ? state.final_value() : state.initial_value();
    TensorType type = ReadType(EntryAt(program.values(), value, "value").type());
    variables.push_back(
        {state.name(), Code(type.dtype), std::move(type.shape), state.is_parameter()});
  }
  return variables;
}

Program StoredProgram::Load(const OpRegistry& registry) const {
  return ProgramReader(message_->program, registry).Run();
}

}  // namespace shakedown
