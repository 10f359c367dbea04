#include "tuner/trial/numerics_check.h"

#include <algorithm>
#include <cmath>

#include "base/strings.h"
#include "dataloader/npy.h"
#include "graph/half_float.h"

namespace shakedown {
namespace {

// Such as "nan at element 3"; empty if all are finite.
std::string FirstBadElement(const BoundProgram& program, ValueId value) {
  if (!IsFloat(program.program().type(value).dtype)) return "";
  const HostTensor tensor = Upcast(program.Read(value));
  return VisitDType(tensor.type.dtype, [&](auto zero) {
    const auto elements = tensor.As<decltype(zero)>();
    const auto bad = std::ranges::find_if_not(elements, [](auto x) { return std::isfinite(x); });
    if (bad == elements.end()) return std::string();
    return fmt::format("{} at element {}", std::isnan(*bad) ? "NaN" : "infinity",
                       bad - elements.begin());
  });
}

// Calls visit(slot, position in the slot, value) for the values that hold data.
template <typename Visit>
void ForEachOperand(const std::vector<Slot>& slots, const std::vector<Values>& values,
                    const Visit& visit) {
  for (size_t slot = 0; slot < slots.size(); ++slot) {
    for (size_t i = 0; i < values[slot].size() && !slots[slot].shape_only; ++i) {
      visit(slots[slot], i, values[slot][i]);
    }
  }
}

std::string FirstReader(const Program& program, ValueId value) {
  std::string reader;
  ForEachOp(program.ops, [&](const Op& op) {
    if (reader.empty() && std::ranges::count(Flatten(op.inputs), value) > 0)
      reader = Describe(program, op);
  });
  return reader;
}

}  // namespace

void NumericsCheck::AfterOp(const BoundProgram& program, const Op& op) {
  // A block's body has been checked op by op, and its inputs may be gone by now.
  if (IsConditional(op)) return;
  if (only_forward_ && op.role != Role::kForward) return;
  const Program& ir = program.program();
  Strings findings;
  ValueId culprit = kNoValue;
  const auto check = [&](const char* verb) {
    return [&, verb](const Slot& slot, size_t /*position*/, ValueId value) {
      const std::string bad = FirstBadElement(program, value);
      if (bad.empty()) return;
      findings.push_back(fmt::format("{} {} in {} ({})", verb, bad, ir.name(value), slot.name));
      if (culprit == kNoValue) culprit = value;
    };
  };
  // Inputs too: no op wrote the saved weights, and an op may swallow a NaN.
  ForEachOperand(op.def->inputs, op.inputs, check("read"));
  ForEachOperand(op.def->outputs, op.outputs, check("wrote"));
  if (findings.empty()) return;

  found_ = {op.def->name, ir.name(culprit), op.call_stack ? *op.call_stack : Strings()};
  std::string message = fmt::format("op {}{} {}", op.def->name, op.scope ? " in " + *op.scope : "",
                                    Join(findings, " and "));
  // The reader has no inputs; what is wanted then is the batch that it read.
  const bool is_source = Flatten(op.inputs).empty();
  if (const std::string reader = FirstReader(ir, culprit); is_source && !reader.empty()) {
    message += ", which goes to " + reader;
  }
  try {
    Save(program, is_source ? op.def->outputs : op.def->inputs, is_source ? op.outputs : op.inputs);
    message +=
        fmt::format("; its {} are saved in {}", is_source ? "outputs" : "inputs", folder_.string());
  } catch (...) {
    message += fmt::format("; its tensors could not be saved ({})", CurrentError().what());
  }
  if (op.call_stack) message += "\nThe op was made at:\n" + Join(*op.call_stack, "\n");
  throw Error(ErrorType::kPreconditionNotMet, message);
}

void NumericsCheck::Save(const BoundProgram& program, const std::vector<Slot>& slots,
                         const std::vector<Values>& values) {
  fs::create_directories(folder_);
  // Files are named after slots, since a variable's name may be anything.
  ForEachOperand(slots, values, [&](const Slot& slot, size_t position, ValueId value) {
    const fs::path file = folder_ / fmt::format("{}{}.npy", slot.name,
                                                slot.variadic ? fmt::format(".{}", position) : "");
    WriteFileAtomically(file, SerializeNpy(Upcast(program.Read(value))));
    found_.saved_inputs.push_back(file.string());
  });
}

}  // namespace shakedown
