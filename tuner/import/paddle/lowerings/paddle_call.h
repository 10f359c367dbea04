// Gives a lowering the inputs and attributes of one of Paddle's ops, and takes its outputs. A
// lowering writes the op as ops that we have, so it needs no kernel, gradient or sharding rule of
// its own. A call notes which inputs were read, so that the importer can refuse any other.

#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "tuner/import/expr/expr_shapes.h"
#include "tuner/import/paddle/lowerings/bounded_shapes.h"
#include "tuner/import/paddle/lowerings/known_values.h"
#include "tuner/import/paddle/lowerings/size_estimates.h"

namespace shakedown {

using SlotValues = std::map<std::string, Values, std::less<>>;
using SlotNames = std::map<std::string, Strings, std::less<>>;

// What the lowerings of one program share.
struct LoweringState {
  explicit LoweringState(Builder& builder)
      : exprs(builder), known(builder), estimates(builder, known), bounds(exprs) {}

  ExprBuilder exprs;
  KnownValues known;
  SizeEstimates estimates;
  BoundedShapes bounds;
  // Whether the program has a backward pass, or may get one.
  bool may_train = false;
};

// The attribute that an input of this op stands for, or "".
std::string AttributeHeldBy(const OpRegistry& registry, std::string_view op,
                            const std::string& slot);

// One entry of a list of sizes or indices, which may depend on the data.
struct ListEntry {
  // An int64 scalar.
  Expr value;
  // Its value if it is exact, and else the most that it can be, if that is known.
  std::optional<int64_t> most;
  bool is_exact = false;
  // The input of the op that it is from, if it is not exact.
  ValueId source = kNoValue;

  // Where it is as the start or the end of a slice of a dimension of this size.
  Expr PlaceIn(const Expr& size) const {
    return AtMost(AtLeast(Where(value < 0, value + size, value), 0), size);
  }
};

class PaddleCall {
 public:
  // `outputs` are the slots that the saved op writes. The arguments must outlive the call.
  PaddleCall(LoweringState& state, const std::string& op, const Attributes& attributes,
             const SlotValues& inputs, const SlotNames& outputs);

  ExprBuilder& builder() const { return state_.exprs; }
  BoundedShapes& bounds() const { return state_.bounds; }
  KnownValues& known() const { return state_.known; }
  const std::string& op() const { return op_; }
  bool may_train() const { return state_.may_train; }

  bool Has(std::string_view slot) const { return inputs_.contains(slot); }
  TensorType TypeOf(std::string_view slot) const;
  bool HasScalarIn(std::string_view slot) const;
  // Half precision is read as fp32, and bytes as int32.
  Exprs List(std::string_view slot);
  Expr In(std::string_view slot = "X");
  Expr Optional(std::string_view slot) { return Has(slot) ? In(slot) : Expr(); }
  // For inputs that cannot change the result.
  void Ignore(std::string_view slot) { read_.emplace(slot); }
  // Whether the size of an input, or the value of an attribute, depends on the data.
  bool HasBoundedInput() const;
  bool HasVaryingAttribute() const;
  bool Varies(std::string_view attribute) const;

  // Each takes an input that holds the attribute before the attribute itself, and refuses one that
  // is not known before step 0. With no `otherwise`, the attribute must be there.
  int64_t Int(const std::string& name, std::optional<int64_t> otherwise = std::nullopt) const;
  double Real(const std::string& name, std::optional<double> otherwise = std::nullopt) const;
  bool Flag(const std::string& name, bool otherwise = false) const;
  std::string Text(const std::string& name, const std::string& otherwise = "") const;
  Ints IntList(const std::string& name) const;
  Reals RealList(const std::string& name) const;
  // One size for each of `count` dimensions, each at least `least`, which is also the default.
  Ints Sizes(const std::string& name, int count, int64_t least) const;
  int64_t Size(const std::string& name) const { return Sizes(name, 1, 1)[0]; }
  // These two take what is known only in the step too.
  Expr Number(const std::string& name, double otherwise, DType dtype) const;
  std::vector<ListEntry> Entries(const std::string& name) const;
  // The size to plan for. If only the saved data bounds the entry, its value is changed so that the
  // step fails past that bound.
  int64_t BoundOf(ListEntry& size) const;
  // The data type of the input that holds an attribute.
  DType TypeOfAttribute(const std::string& name) const;
  // Whether `data_format` or `data_layout` puts the channels last.
  bool ChannelsLast() const;

  // Adds our op of this name, with those of the call's attributes that it has and then `changes`.
  Exprs Plain(std::string_view type, const Arguments& inputs, const Attributes& changes = {});

  // The number of tensors that the saved op writes to a slot.
  int64_t Count(std::string_view output) const;
  void Set(const std::string& output, const Expr& value) { SetList(output, {value}); }
  void SetList(const std::string& output, const Exprs& values) { results_[output] = values; }
  // Refuses the inputs that were not read. Each result is a value of its own, from `first_new` on.
  SlotValues Finish(ValueId first_new);

 private:
  std::optional<Attribute> Find(const std::string& name, const Attribute& like) const;

  LoweringState& state_;
  const std::string& op_;
  const Attributes& attributes_;
  const SlotNames& outputs_;
  SlotValues inputs_;
  // By attribute: the inputs that hold it.
  SlotValues attribute_tensors_;
  std::set<std::string, std::less<>> read_;
  std::map<std::string, Exprs> results_;
};

// `x` with its channels in dimension 1, and back in the call's layout.
Expr ToChannelsFirst(const PaddleCall& c, const Expr& x);
Expr FromChannelsFirst(const PaddleCall& c, const Expr& x);

}  // namespace shakedown
