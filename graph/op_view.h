// Reads an op's inputs, outputs and attributes by name, for type inference, sharding rules, costs
// and kernels. A view owns nothing, so the program and the op must outlive it and must not move.

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/program.h"

namespace shakedown {

// Reads attributes by name.
class AttributeView {
 public:
  explicit AttributeView(const Attributes& attributes) : attributes_(attributes) {}

  const Attributes& attributes() const { return attributes_; }
  bool Bool(std::string_view name) const;
  int64_t Int(std::string_view name) const;
  double Real(std::string_view name) const;
  float Float(std::string_view name) const { return static_cast<float>(Real(name)); }
  const std::string& String(std::string_view name) const;
  const Ints& IntList(std::string_view name) const;
  const Reals& RealList(std::string_view name) const;
  // Null if the attribute holds no tensor.
  const HostTensor* Dense(std::string_view name) const;

 private:
  const Attributes& attributes_;
};

// Reads an op's inputs and outputs by slot name.
class OpView : public AttributeView {
 public:
  OpView(const Program& program, const Op& op)
      : AttributeView(op.attributes), program_(program), op_(op) {}

  const Program& program() const { return program_; }
  const Op& op() const { return op_; }
  const OpDef& def() const { return *op_.def; }
  bool Is(Trait trait) const { return op_.Is(trait); }

  // Empty for a slot that is left out, or that this op does not have.
  const Values& Operands(std::string_view slot) const;
  int Count(std::string_view slot) const { return static_cast<int>(Operands(slot).size()); }
  bool Has(std::string_view slot) const { return Count(slot) > 0; }
  ValueId Operand(std::string_view slot, int index = 0) const;
  const TensorType& Type(std::string_view slot, int index = 0) const {
    return program_.type(Operand(slot, index));
  }
  const Shape& Dims(std::string_view slot, int index = 0) const { return Type(slot, index).shape; }
  int Rank(std::string_view slot) const { return Type(slot).rank(); }
  int64_t Size(std::string_view slot) const { return Type(slot).elements(); }
  const std::string& NameOf(std::string_view slot) const { return program_.name(Operand(slot)); }

 private:
  const Program& program_;
  const Op& op_;
};

// What an op's `infer` function sees and fills in. Only the inputs exist yet.
class Inference : public OpView {
 public:
  // Checks the number of inputs in each slot, runs `infer`, and returns the outputs of each slot.
  static std::vector<std::vector<Value>> Run(const Program& program, const Op& op);

  // Gives the type of a slot's next output and, for shape arithmetic, its elements.
  void Set(std::string_view slot, TensorType type, std::optional<Ints> contents = std::nullopt);
  const std::optional<Ints>& Contents(std::string_view slot, int index = 0) const {
    return program().values[Operand(slot, index)].contents;
  }

  // Each of these passes when the slot is left out.
  void RequireType(std::string_view slot, const TensorType& type) const;
  void RequireFloat(std::string_view slot) const;
  void RequireIndices(std::string_view slot) const;
  void RequireRank(std::string_view slot, int rank) const;
  void RequireSize(std::string_view slot, int64_t elements) const;

 private:
  using OpView::OpView;
  [[noreturn]] void Refuse(std::string_view slot, const std::string& wanted) const;

  std::vector<std::vector<Value>> outputs_;
};

// The sharding rule of an elementwise op: the given slots all get the same labels.
ShardingRule ElementwiseSharding(const OpView& op, const Strings& slots);

// The nominal cost, which counts attention as unmasked and every tensor as moved in full.
Cost CostOf(const OpView& op);
// What the kernels really do: attention skips what is masked, and a lookup reads only some rows.
Cost ExecutedCostOf(const OpView& op);
// An `executed_cost` for an op that reads only as much as it writes to `Out`.
Cost ReadsOnlyItsResult(const OpView& op, Cost nominal);

}  // namespace shakedown
