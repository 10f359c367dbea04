// Gives a lowering the arguments of one node by their names in the ATen schema, and lists the
// lowerings. An archive leaves out arguments that have their defaults. A call notes which ones were
// read, so that the importer can refuse a node that has any other.

#pragma once

#include <set>

#include "tuner/import/expr/expr_shapes.h"
#include "tuner/import/torch/aliased_tensor.h"
#include "tuner/import/torch/fx_graph.h"

namespace shakedown::aten {

// The values of a graph's names so far. A dynamic size is a scalar.
struct FxFrame {
  const FxGraph& graph;
  // Whether a cast to half precision rounds.
  bool rounds_casts = true;
  std::map<std::string, TensorRef> tensors;
  std::map<std::string, Scalar> scalars;
  std::map<std::string, const FxNode*> producers;

  const TensorRef& TensorNamed(const std::string& name) const;
};

class AtenCall {
 public:
  AtenCall(ExprBuilder& builder, const FxFrame& frame, const FxNode& node, std::string op = "")
      : builder_(builder), frame_(frame), node_(node), op_(std::move(op)) {}

  ExprBuilder& builder() { return builder_; }
  // The name that the lowering was found by, such as "add" for aten.add_.
  const std::string& op() const { return op_; }
  const std::string& overload() const { return node_.overload; }
  bool rounds_casts() const { return frame_.rounds_casts; }
  // Of the first result.
  const TensorMeta& meta() const;
  DType dtype() const { return ComputedType(meta().dtype()); }
  const TensorMeta& MetaOf(std::string_view name);

  // Whether it is given, and not None.
  bool Has(std::string_view name);
  bool IsScalar(std::string_view name);
  // The name of the first argument, which is mostly "self" or "input".
  std::string_view first() const;
  Expr Self() { return Tensor(first()); }
  // A scalar becomes a tensor with no dimensions, and None an absent Expr.
  Expr Tensor(std::string_view name);
  // The same in the type of the result.
  Expr Operand(std::string_view name) { return Has(name) ? Cast(Tensor(name), dtype()) : Expr(); }
  Exprs Tensors(std::string_view name);
  int64_t Int(std::string_view name, std::optional<int64_t> otherwise = std::nullopt);
  double Real(std::string_view name, std::optional<double> otherwise = std::nullopt);
  bool Flag(std::string_view name, bool otherwise = false) {
    return Real(name, otherwise ? 1 : 0) != 0;
  }
  // One integer is a list of one.
  Ints IntList(std::string_view name, Ints otherwise = {});
  // One size for each of `count` dimensions, from a list that may have one for all.
  Ints Sizes(std::string_view name, int count, const Ints& otherwise = {});
  Reals RealList(std::string_view name);
  std::string Text(std::string_view name, const std::string& otherwise = "");
  // For arguments that cannot change the result.
  void Ignore(std::initializer_list<std::string_view> names);

  // The call that gave an argument, if its op is one of these.
  std::optional<AtenCall> Source(std::string_view name,
                                 std::initializer_list<std::string_view> ops);
  // Writes to an argument in place, as batch norm does to its statistics.
  void Write(std::string_view name, const Expr& value);
  // Makes the next result a view of the first argument, and returns it. `value` saves computing it.
  Expr View(ViewRule rule, const Expr& value = {});

  // Makes the result the first argument itself, as it is of a conversion that changes nothing.
  Expr ReturnSelf() {
    returns_self_ = true;
    return Self();
  }

  bool returns_self() const { return returns_self_; }
  const std::vector<ViewRule>& views() const { return views_; }
  const TensorRef& Reference(std::string_view name);
  // What views are of: the first tensor among the arguments and in their lists.
  const TensorRef& FirstTensor() const;
  Strings Unread() const;

 private:
  // Null for None.
  const FxArgument* Find(std::string_view name);
  const FxArgument& Get(std::string_view name);
  Scalar ScalarOf(const FxArgument& argument);
  Expr TensorOf(const FxArgument& argument);

  ExprBuilder& builder_;
  const FxFrame& frame_;
  const FxNode& node_;
  std::string op_;
  std::set<std::string, std::less<>> read_;
  std::vector<ViewRule> views_;
  bool returns_self_ = false;
};

// A lowering has one of the two. Its results are then cast to the types that the archive gives.
struct AtenLowering {
  Expr (*one)(AtenCall&) = nullptr;
  Exprs (*several)(AtenCall&) = nullptr;
};

// By name, without "aten." and the overload. The form that works in place needs no entry.
class AtenLowerings {
 public:
  AtenLowerings();

  // `names` are separated by spaces.
  void Add(std::string_view names, Expr (*lower)(AtenCall&)) {
    Add(names, AtenLowering{.one = lower});
  }
  void Add(std::string_view names, Exprs (*lower)(AtenCall&)) {
    Add(names, AtenLowering{.several = lower});
  }
  const std::map<std::string, AtenLowering>& all() const { return all_; }

 private:
  void Add(std::string_view names, const AtenLowering& lowering);

  std::map<std::string, AtenLowering> all_;
};

void AddArithmetic(AtenLowerings& ops);
void AddActivations(AtenLowerings& ops);
void AddViews(AtenLowerings& ops);
void AddRearrangements(AtenLowerings& ops);
void AddFactories(AtenLowerings& ops);
void AddReductions(AtenLowerings& ops);
void AddIndexing(AtenLowerings& ops);
void AddMatmuls(AtenLowerings& ops);
void AddNorms(AtenLowerings& ops);
void AddConvolutions(AtenLowerings& ops);
void AddPooling(AtenLowerings& ops);
void AddResampling(AtenLowerings& ops);
void AddLosses(AtenLowerings& ops);
void AddRecurrentLayers(AtenLowerings& ops);

}  // namespace shakedown::aten
