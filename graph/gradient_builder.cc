#include "graph/gradient_builder.h"

#include <algorithm>

namespace shakedown {
namespace {

std::string_view WithoutGradSuffix(std::string_view slot) {
  return slot.substr(0, slot.size() - kGradSuffix.size());
}

}  // namespace

GradientBuilder::GradientBuilder(Builder& builder, const OpDef& def, const Attributes& attributes,
                                 Slots known, Wanted wanted)
    : AttributeView(attributes),
      builder_(builder),
      def_(def),
      known_(std::move(known)),
      wanted_(std::move(wanted)),
      first_new_value_(static_cast<ValueId>(builder.program().values.size())) {
  for (const auto& [slot, flags] : wanted_) gradients_[slot].assign(flags.size(), kNoValue);
}

GradientBuilder::Slots GradientBuilder::Run() && {
  if (!def_.gradient) Fail(ErrorType::kUnimplemented, "op {} has no gradient", def_.name);
  Within("the gradient of " + def_.name, [&] { def_.gradient(*this); });
  return std::move(gradients_);
}

int GradientBuilder::Count(std::string_view slot) const {
  const auto found = known_.find(slot);
  return found == known_.end() ? 0 : static_cast<int>(found->second.size());
}

ValueId GradientBuilder::Forward(std::string_view slot, int index) const {
  Require(index < Count(slot) && known_.find(slot)->second[index] != kNoValue,
          "input {} is missing", slot);
  return known_.find(slot)->second[index];
}

Shape GradientBuilder::Dims(std::string_view slot, int index) const {
  if (slot == "X" && !Has("X") && Has("XShape")) {
    const Shape padded = Dims("XShape");
    Require(!padded.empty(), "XShape is a scalar");
    return {padded.begin() + 1, padded.end()};
  }
  return builder_.TypeOf(Forward(slot, index)).shape;
}

bool GradientBuilder::HasGrad(std::string_view output) const {
  const auto found = known_.find(GradName(output));
  return found != known_.end() &&
         std::ranges::any_of(found->second, [](ValueId value) { return value != kNoValue; });
}

ValueId GradientBuilder::Grad(std::string_view output, int index) {
  const std::string slot = GradName(output);
  if (index < Count(slot) && known_[slot][index] != kNoValue) return known_[slot][index];
  Require(Has(output), "input {} is missing", slot);
  return Emit("fill_any_like", {{"X", Forward(output, index)}});
}

bool GradientBuilder::Wants(std::string_view input, int index) const {
  const auto found = wanted_.find(input);
  return found != wanted_.end() && index < std::ssize(found->second) && found->second[index];
}

void GradientBuilder::Set(std::string_view input, ValueId gradient, int index) {
  if (!Wants(input, index)) return;
  // Each gradient is a value of its own, so that it can take its variable's name.
  const bool shared =
      gradient < first_new_value_ || std::ranges::any_of(gradients_, [&](const auto& entry) {
        return std::ranges::count(entry.second, gradient) > 0;
      });
  gradients_.find(input)->second[index] = shared ? Emit("assign", {{"X", gradient}}) : gradient;
}

void GradientBuilder::EmitGradOp() {
  const OpDef& grad = builder_.registry().Get(def_.name + "_grad");
  Arguments inputs;
  for (const Slot& slot : grad.inputs) {
    if (slot.name.ends_with(kGradSuffix)) {
      inputs.emplace_back(slot.name, Grad(WithoutGradSuffix(slot.name)));
    } else if (Has(slot.name)) {
      inputs.emplace_back(slot.name, known_[slot.name]);
    }
  }
  Attributes shared = attributes();
  std::erase_if(shared, [&](const auto& entry) { return !grad.defaults.contains(entry.first); });
  Strings outputs;
  for (const Slot& slot : grad.outputs) {
    if (Wants(WithoutGradSuffix(slot.name))) outputs.push_back(slot.name);
  }
  const OpView op = builder_.Add(grad.name, inputs, shared, outputs);
  for (const std::string& slot : outputs) Set(WithoutGradSuffix(slot), op.Operand(slot));
}

}  // namespace shakedown
