// Defines the interface through which an op's gradient rule reads forward values and emits gradient
// ops. The same rule serves our backward pass and the `<op>_grad` ops of imported Paddle programs,
// which name their slots as the forward op does.

#pragma once

#include <map>
#include <string>
#include <string_view>

#include "graph/builder.h"

namespace shakedown {

class GradientBuilder : public AttributeView {
 public:
  using Slots = std::map<std::string, Values, std::less<>>;
  using Wanted = std::map<std::string, std::vector<bool>, std::less<>>;

  // `known` holds forward inputs and outputs, and under "<slot>@GRAD" the outputs' gradients
  // (kNoValue where none flows). `wanted` says which inputs need a gradient.
  GradientBuilder(Builder& builder, const OpDef& def, const Attributes& attributes, Slots known,
                  Wanted wanted);

  // Runs the rule. Returns the gradients of each input slot, kNoValue where there is none.
  Slots Run() &&;

  Builder& builder() { return builder_; }
  ValueId Emit(std::string_view type, const Arguments& inputs, const Attributes& attributes = {}) {
    return builder_.Emit(type, inputs, attributes);
  }

  int Count(std::string_view slot) const;
  bool Has(std::string_view slot) const { return Count(slot) > 0; }
  ValueId Forward(std::string_view slot, int index = 0) const;
  // Falls back on the `XShape` output where a saved gradient op does not list `X`.
  Shape Dims(std::string_view slot, int index = 0) const;
  // Whether any gradient flows into this output.
  bool HasGrad(std::string_view output) const;
  // Zeros where none flows.
  ValueId Grad(std::string_view output, int index = 0);

  bool Wants(std::string_view input, int index = 0) const;
  void Set(std::string_view input, ValueId gradient, int index = 0);

  // Emits the op `<name>_grad`, wiring its slots and attributes by name.
  void EmitGradOp();

 private:
  Builder& builder_;
  const OpDef& def_;
  Slots known_;
  Wanted wanted_;
  Slots gradients_;
  ValueId first_new_value_;
};

// The rule for ops whose gradient is one op with a kernel of its own.
inline void UseGradOp(GradientBuilder& g) { g.EmitGradOp(); }

}  // namespace shakedown
