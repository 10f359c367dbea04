#include "tuner/import/torch/graph_lowering.h"

#include <algorithm>

#include "tuner/import/torch/python_scalars.h"

namespace shakedown::aten {
namespace {

bool IsAnyOf(const std::string& op, std::initializer_list<std::string_view> ops) {
  return std::ranges::count(ops, op) > 0;
}

bool ReadsItem(const FxNode& node) {
  return IsAnyOf(node.op, {"aten.item", "aten._local_scalar_dense"});
}

bool ReadsSize(const FxNode& node) { return IsAnyOf(node.op, {"aten.sym_size", "aten.sym_numel"}); }

bool RunsSubgraph(const FxNode& node) {
  return IsAnyOf(node.op, {"higher_order.wrap_with_set_grad_enabled",
                           "higher_order.wrap_with_autocast", "higher_order.cond"});
}

// Such as aten.add_ and aten.__iand__.
bool IsInPlace(const FxNode& node) {
  return node.op.ends_with("__") ? node.op.starts_with("aten.__i") && node.op != "aten.__invert__"
                                 : node.op.starts_with("aten.") && node.op.ends_with('_');
}

std::string LoweringName(const FxNode& node) {
  std::string name = node.op.starts_with("aten.") ? node.op.substr(5) : node.op;
  if (IsInPlace(node)) name.erase(name.ends_with("__") ? 2 : name.size() - 1, 1);
  return name;
}

void AddNames(const FxArgument& argument, std::set<std::string>& names) {
  if (argument.kind == FxArgument::Kind::kName) names.insert(argument.text);
  for (const FxArgument& item : argument.items) AddNames(item, names);
}

Strings NamesOf(const std::vector<FxArgument>& arguments) {
  Strings names;
  for (const FxArgument& argument : arguments) names.push_back(argument.text);
  return names;
}

// An assertion on sizes is checked, unless the graph also has assertions on its data.
std::vector<const FxNode*> NeededNodes(const FxGraph& graph, const Strings& wanted) {
  const bool checks = std::ranges::none_of(graph.nodes, ReadsItem);
  std::set<std::string> needed(wanted.begin(), wanted.end());
  std::vector<const FxNode*> nodes;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool writes = IsInPlace(*node) || node->op.starts_with("higher_order.") ||
                        std::ranges::any_of(node->inputs, [](const auto& input) {
                          return input.first == "out" || input.first == "running_mean";
                        });
    if (!writes && !(checks && node->op == "aten._assert_scalar") &&
        std::ranges::none_of(node->outputs,
                             [&](const std::string& name) { return needed.contains(name); }))
      continue;
    nodes.push_back(&*node);
    for (const auto& input : node->inputs) AddNames(input.second, needed);
  }
  std::ranges::reverse(nodes);
  return nodes;
}

// From each op that is refused to the modules that use it.
using Refusals = std::map<std::string, Strings>;

void FindRefusals(const FxGraph& graph, const Strings& wanted, const AtenLowerings& lowerings,
                  Refusals& refusals) {
  // The tensors that are refused for their type or their size. Only the first of a chain is named.
  std::set<std::string> tainted;
  for (const FxNode* const node : NeededNodes(graph, wanted)) {
    std::set<std::string> inputs;
    for (const auto& [name, argument] : node->inputs) {
      AddNames(argument, inputs);
      if (argument.graph && RunsSubgraph(*node))
        FindRefusals(*argument.graph, NamesOf(argument.graph->outputs), lowerings, refusals);
    }
    std::string reason;
    for (const std::string& output : node->outputs) {
      const auto meta = graph.tensors.find(output);
      if (meta == graph.tensors.end()) continue;
      if (!DTypeOf(meta->second.type))
        reason = " (it gives a complex, fp8 or wide unsigned tensor)";
      if (std::ranges::count(meta->second.shape(), -1) > 0)
        reason = " (its result's size depends on the data)";
      if (!reason.empty()) tainted.insert(output);
    }
    if (std::ranges::any_of(inputs,
                            [&](const std::string& name) { return tainted.contains(name); }))
      reason.clear();
    const bool known = lowerings.all().contains(LoweringName(*node)) ||
                       IsPythonOperator(node->op) || RunsSubgraph(*node) || ReadsItem(*node) ||
                       ReadsSize(*node) || node->op == "aten._assert_scalar";
    if (!known || !reason.empty()) refusals[node->op + reason].push_back(node->module);
  }
}

// The narrow integer types are held in 32 bits, and wrap around as they would in their own.
Expr Wrapped(const Expr& x, DType stored) {
  if (x.is_empty() || x.dtype() != DType::kInt32 || stored == DType::kInt32) return x;
  const double count = stored == DType::kInt16 ? 1 << 16 : 1 << 8;
  const double negatives = stored == DType::kUint8 ? 0 : count / 2;
  return Remainder(x + negatives, NumberFor(x, count)) - negatives;
}

class GraphLowering {
 public:
  GraphLowering(FxFrame& frame, const AtenLowerings& lowerings, ExprBuilder& builder,
                bool grad_enabled)
      : frame_(frame), lowerings_(lowerings), builder_(builder), grad_enabled_(grad_enabled) {}

  void Run(const Strings& wanted) {
    ModuleScope scope;
    for (const FxNode* const node : NeededNodes(frame_.graph, wanted)) {
      if (!scope || *scope != node->module)
        scope = std::make_shared<const std::string>(node->module);
      builder_.raw().SetScope(node->module.empty() ? nullptr : scope);
      if (RunsSubgraph(*node)) {
        RunSubgraph(*node);
        continue;
      }
      Within(node->module.empty() ? node->op : node->op + " in " + node->module,
             [&] { Lower(*node); });
      for (const std::string& output : node->outputs) frame_.producers[output] = node;
    }
  }

 private:
  void Lower(const FxNode& node) {
    AtenCall call(builder_, frame_, node, LoweringName(node));
    if (node.op == "aten._assert_scalar") {
      Require(call.Flag("self"), "the export does not hold at these sizes: {}",
              call.Text("assert_msg"));
      return;
    }
    Require(!node.outputs.empty(), "it has no result");
    if (ReadsItem(node)) {
      frame_.tensors[node.outputs[0]] =
          std::make_shared<AliasedTensor>(Detach(Reshape(call.Self(), {})));
    } else if (ReadsSize(node)) {
      frame_.scalars[node.outputs[0]] = Scalar::Integer(
          call.Has("dim") ? call.Self().size(call.Int("dim")) : call.Self().elements());
    } else if (IsPythonOperator(node.op)) {
      std::vector<Scalar> operands;
      for (const auto& [name, argument] : node.inputs) {
        const bool is_float = argument.scalar.is_float ||
                              (frame_.scalars.contains(argument.text)
                                   ? frame_.scalars[argument.text].is_float
                                   : !call.IsScalar(name) && call.Tensor(name).is_float());
        operands.push_back(is_float ? Scalar::Float(call.Real(name))
                                    : Scalar::Integer(call.Int(name)));
      }
      frame_.scalars[node.outputs[0]] = ApplyPythonOperator(node.op, operands);
    } else {
      LowerTensors(node, call);
    }
  }

  Exprs ResultsOf(const FxNode& node, AtenCall& call) {
    if (node.outputs.size() == 1 && Elements(call.meta().shape()) == 0)
      return {Expr(builder_, TensorType{call.dtype(), call.meta().shape()})};
    const AtenLowering& lowering = lowerings_.all().at(call.op());
    Exprs results = lowering.one != nullptr ? Exprs{lowering.one(call)} : lowering.several(call);
    call.Ignore({"out"});
    if (const Strings unread = call.Unread(); !unread.empty())
      Fail(ErrorType::kUnimplemented, "the argument {} is not supported", Join(unread));
    Require(results.size() >= node.outputs.size(),
            "it gives {} results at these sizes, and the export has {}", results.size(),
            node.outputs.size());
    return results;
  }

  void LowerTensors(const FxNode& node, AtenCall& call) {
    const Exprs results = ResultsOf(node, call);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!frame_.graph.tensors.contains(node.outputs[i]) || !results[i]) continue;
      const TensorMeta& meta = frame_.graph.MetaOf(node.outputs[i]);
      TensorRef tensor;
      if (call.returns_self()) {
        tensor = call.Reference(call.first());
      } else if (i < call.views().size()) {
        tensor = std::make_shared<AliasedTensor>(call.FirstTensor(), call.views()[i], results[i]);
        if (!grad_enabled_)
          tensor =
              std::make_shared<AliasedTensor>(tensor, ViewRule::Detached(), Detach(results[i]));
      } else {
        const Expr value = Wrapped(Cast(results[i], ComputedType(meta.dtype())), meta.dtype());
        if (call.Has("out") || IsInPlace(node)) {
          tensor = call.Reference(call.Has("out") ? "out" : call.first());
          // Autograd does not see a write under no_grad, so the old value's gradient passes through
          // it.
          tensor->Write(grad_enabled_ ? value : WithGradientOf(value, tensor->Read()));
        } else {
          tensor = std::make_shared<AliasedTensor>(grad_enabled_ ? value : Detach(value));
        }
      }
      if (!IsInPlace(node)) RequireShape(results[i], meta);
      frame_.tensors[node.outputs[i]] = std::move(tensor);
    }
  }

  static void RequireShape(const Expr& result, const TensorMeta& meta) {
    const auto fits = [](int64_t size, const ArchiveDimension& wanted) {
      return !wanted.symbol.empty() || size == wanted.size;
    };
    if (!std::ranges::equal(result.shape(), meta.sizes, fits))
      Fail(ErrorType::kUnimplemented, "it gives {} here, and {} in the archive",
           ToString(result.shape()), ToString(meta.shape()));
  }

  std::vector<TensorRef> Inline(
      const FxArgument& graph, const std::vector<FxArgument>& operands, bool grad_enabled,
      const std::function<TensorRef(const TensorRef&)>& pass = std::identity()) {
    Require(graph.graph != nullptr && graph.graph->inputs.size() == operands.size(),
            "a subgraph does not fit its operands");
    FxFrame inner{*graph.graph, frame_.rounds_casts};
    for (size_t i = 0; i < operands.size(); ++i) {
      const std::string& name = inner.graph.inputs[i].text;
      if (operands[i].kind != FxArgument::Kind::kName) {
        inner.scalars[name] = operands[i].scalar;
      } else if (frame_.scalars.contains(operands[i].text)) {
        inner.scalars[name] = frame_.scalars[operands[i].text];
      } else {
        inner.tensors[name] = pass(frame_.TensorNamed(operands[i].text));
      }
    }
    inner.scalars.erase("");
    const Strings outputs = NamesOf(inner.graph.outputs);
    GraphLowering(inner, lowerings_, builder_, grad_enabled).Run(outputs);
    std::vector<TensorRef> results;
    for (const std::string& name : outputs) {
      results.push_back(name.empty() ? nullptr
                        : !inner.scalars.contains(name)
                            ? inner.TensorNamed(name)
                            : std::make_shared<AliasedTensor>(builder_.Full(
                                  {}, inner.scalars[name].real,
                                  inner.scalars[name].is_float ? DType::kFloat32 : DType::kInt64)));
    }
    return results;
  }

  // Both branches of a `cond` run, and the one that is not taken gets no gradient.
  std::vector<TensorRef> RunBranches(const std::vector<FxArgument>& arguments) {
    Require(arguments.size() == 4, "cond takes a predicate, two graphs and their operands");
    if (const std::string& name = arguments[0].text; !frame_.tensors.contains(name)) {
      const Scalar holds =
          frame_.scalars.contains(name) ? frame_.scalars[name] : arguments[0].scalar;
      return Inline(arguments[holds.real != 0 ? 1 : 2], arguments[3].items, grad_enabled_);
    }
    const Expr holds = Reshape(frame_.TensorNamed(arguments[0].text)->Read(), {});
    const auto branch = [&](const FxArgument& graph, const Expr& is_taken) {
      return Inline(graph, arguments[3].items, grad_enabled_, [&](const TensorRef& operand) {
        const Expr x = operand->Read();
        return std::make_shared<AliasedTensor>(
            builder_.RequiresGrad(x) ? Where(is_taken, x, Detach(x)) : x);
      });
    };
    std::vector<TensorRef> results = branch(arguments[1], holds);
    const std::vector<TensorRef> others = branch(arguments[2], ~holds);
    for (size_t i = 0; i < std::min(results.size(), others.size()); ++i) {
      if (!results[i] || !others[i]) continue;
      Require(results[i]->Read().shape() == others[i]->Read().shape(),
              "the branches of a cond give different shapes");
      results[i] =
          std::make_shared<AliasedTensor>(Where(holds, results[i]->Read(), others[i]->Read()));
    }
    return results;
  }

  // An autocast region runs as the rest does, since the strategy chooses the precision.
  void RunSubgraph(const FxNode& node) {
    std::vector<FxArgument> arguments;
    for (const auto& input : node.inputs) arguments.push_back(input.second);
    const auto graph = std::ranges::find(arguments, FxArgument::Kind::kGraph, &FxArgument::kind);
    Require(graph != arguments.end(), "{} has no graph", node.op);
    const bool grad_enabled =
        node.op.ends_with("grad_enabled") ? arguments[0].scalar.real != 0 : grad_enabled_;
    const std::vector<TensorRef> results =
        node.op.ends_with("cond") ? RunBranches(arguments)
                                  : Inline(*graph, {graph + 1, arguments.end()}, grad_enabled);
    for (size_t i = 0; i < std::min(results.size(), node.outputs.size()); ++i) {
      if (results[i]) frame_.tensors[node.outputs[i]] = results[i];
    }
  }

  FxFrame& frame_;
  const AtenLowerings& lowerings_;
  ExprBuilder& builder_;
  bool grad_enabled_;
};

}  // namespace

void RequireSupportedOps(const FxGraph& graph, const Strings& wanted,
                         const AtenLowerings& lowerings) {
  Refusals refusals;
  FindRefusals(graph, wanted, lowerings, refusals);
  Strings listed;
  for (const auto& [op, modules] : refusals) {
    listed.push_back(fmt::format(
        "{} in {}{}", op, modules[0].empty() ? "the top module" : modules[0],
        modules.size() > 1 ? fmt::format(" and {} more place(s)", modules.size() - 1) : ""));
  }
  if (!listed.empty())
    Fail(ErrorType::kUnimplemented, "these ops cannot be imported: {}", Join(listed));
}

void LowerGraph(FxFrame& frame, const Strings& wanted, const AtenLowerings& lowerings,
                ExprBuilder& builder) {
  GraphLowering(frame, lowerings, builder, true).Run(wanted);
}

}  // namespace shakedown::aten
