#include "tuner/import/expr/expr.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/passes/subprogram.h"
#include "ops/common/broadcast.h"
#include "ops/common/convert.h"
#include "ops/constant/constant.h"
#include "ops/registries.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/executor.h"

namespace shakedown {
namespace {

DType Promoted(DType a, DType b) {
  for (const DType wide : {DType::kFloat64, DType::kFloat32, DType::kInt64, DType::kInt32}) {
    if (a == wide || b == wide) return wide;
  }
  return DType::kBool;
}

bool IsWhole(double number) { return std::abs(number) <= 0x1p63 && number == std::trunc(number); }

DType TypeWith(const Expr& x, double number) {
  if (x.is_float()) return x.dtype();
  return Promoted(x.dtype(), !IsWhole(number)               ? DType::kFloat32
                             : std::abs(number) > INT32_MAX ? DType::kInt64
                                                            : DType::kInt32);
}

double AsStored(double number, DType dtype) {
  if (dtype == DType::kFloat32) return static_cast<float>(number);
  return dtype == DType::kBool && number != 0 ? 1 : number;
}

}  // namespace

Expr::Expr(ExprBuilder& builder, ValueId id)
    : builder_(&builder), id_(id), type_(builder.raw().TypeOf(id)) {}

ExprBuilder& Expr::builder() const {
  Require(builder_ != nullptr, "a tensor that it needs is None");
  return *builder_;
}

ValueId Expr::id() const {
  builder();
  if (is_empty())
    Fail(ErrorType::kUnimplemented, "a tensor with no elements is not supported here");
  return id_;
}

Shape Expr::ShapeWith(int64_t dim, int64_t size) const {
  Shape changed = shape();
  changed[Dim(dim)] = size;
  return changed;
}

std::optional<HostTensor> Evaluate(const Program& program, ValueId value,
                                   const KernelRegistry& kernels) {
  constexpr int64_t kMostElements = 1 << 25;
  Program part = Subprogram(program, NeededOps(program, {value}), {value});
  int64_t elements = 0;
  for (const Op& op : part.ops) {
    for (const ValueId output : Flatten(op.outputs)) elements += part.type(output).elements();
    if (op.def->random || elements > kMostElements) return std::nullopt;
  }
  if (!part.feeds.empty() || !part.state.empty() || part.ops.empty()) return std::nullopt;
  const ExecutionPlan plan = PlanExecution({}, std::move(part), kernels);
  CpuDevice device;
  const Resources resources;
  Executor executor(plan, device, resources, 0);
  executor.RunStartup();
  executor.RunStep(0);
  return executor.main().Read(plan.main.program.outputs[0]);
}

Expr ExprBuilder::Emit(std::string_view op, const Arguments& inputs, const Attributes& attributes) {
  return {*this, builder_.Emit(op, inputs, attributes)};
}

Exprs ExprBuilder::EmitAll(std::string_view op, const Arguments& inputs,
                           const Attributes& attributes) {
  Exprs results;
  for (const ValueId id : Flatten(builder_.Add(op, inputs, attributes).op().outputs))
    results.emplace_back(*this, id);
  return results;
}

Expr ExprBuilder::Full(const Shape& shape, double value, DType dtype) {
  if (Elements(shape) == 0) return {*this, TensorType{dtype, shape}};
  return Emit("fill_constant", {},
              {{"shape", shape}, {"dtype", Code(dtype)}, {"value", AsStored(value, dtype)}});
}

Expr ExprBuilder::Arange(int64_t count) {
  return Emit("range", {}, {{"end", static_cast<double>(count)}});
}

Expr ExprBuilder::Indices(const Ints& numbers, const Shape& shape) {
  HostTensor tensor({DType::kInt64, shape});
  Require(std::ssize(numbers) == tensor.type.elements(), "{} indices do not fill {}",
          numbers.size(), ToString(shape));
  std::ranges::copy(numbers, tensor.As<int64_t>().begin());
  return {*this, EmitConstant(builder_, std::move(tensor))};
}

Expr ExprBuilder::Floats(const Reals& numbers, const Shape& shape) {
  HostTensor tensor({DType::kFloat32, shape});
  Require(std::ssize(numbers) == tensor.type.elements(), "{} numbers do not fill {}",
          numbers.size(), ToString(shape));
  std::ranges::transform(numbers, tensor.As<float>().begin(), ConvertNumber<float, double>);
  return {*this, EmitConstant(builder_, std::move(tensor))};
}

void ExprBuilder::FollowBatchDim(const OpView& op) {
  ShardingRule rule = op.def().sharding ? op.def().sharding(op) : ShardingRule();
  for (const Slot& input : op.def().inputs) {
    const int dim = op.Has(input.name) ? facts_[op.Operand(input.name)].batch_dim : -1;
    const std::string& labels = rule.of_slot[input.name];
    if (dim < 0 || dim >= std::ssize(labels) || labels[dim] == '.') continue;
    for (const Slot& output : op.def().outputs) {
      for (const ValueId id : op.Operands(output.name))
        facts_[id].batch_dim = static_cast<int>(rule.of_slot[output.name].find(labels[dim]));
    }
    return;
  }
}

ExprBuilder::Facts ExprBuilder::FactsOf(const Expr& x) {
  const Program& program = builder_.program();
  facts_.resize(program.values.size());
  for (const ValueId feed : program.feeds) facts_[feed].batch_dim = 0;
  // A value that no op gives requires a gradient unless it is marked.
  const auto of = [&](ValueId id) {
    Facts facts = facts_[id];
    facts.requires_grad = (facts.requires_grad || facts.producer < 0) &&
                          IsFloat(program.type(id).dtype) && !program.values[id].stop_gradient;
    return facts;
  };
  for (; examined_ops_ < program.ops.size(); ++examined_ops_) {
    const Op& op = program.ops[examined_ops_];
    Facts facts{static_cast<int>(examined_ops_), op.def->random};
    for (const ValueId input : AllInputs(op)) facts.varies |= of(input).varies;
    for (const ValueId input : DataInputs(op)) facts.requires_grad |= of(input).requires_grad;
    for (const ValueId output : Flatten(op.outputs)) facts_[output] = facts;
    FollowBatchDim({program, op});
  }
  return x.is_empty() ? Facts{.varies = false} : of(x.id());
}

std::optional<Op> ExprBuilder::Producer(const Expr& x, std::string_view op) {
  const int index = FactsOf(x).producer;
  if (std::cmp_less(index, sealed_ops_) || builder_.program().ops[index].def->name != op)
    return std::nullopt;
  return builder_.program().ops[index];
}

std::optional<HostTensor> ExprBuilder::Known(const Expr& x) {
  if (Varies(x)) return std::nullopt;
  if (!kernels_) kernels_ = CpuKernels();
  return Evaluate(builder_.program(), x.id(), *kernels_);
}

Expr Apply(std::string_view op, const Expr& x, const Attributes& attributes) {
  return x.builder().Emit(op, {{"X", x.id()}}, attributes);
}

Expr Combine(std::string_view op, const Expr& x, const Expr& y) {
  DType dtype = Promoted(x.dtype(), y.dtype());
  if (!op.starts_with("logical") && !op.starts_with("bitwise"))
    dtype = Promoted(dtype, DType::kInt32);
  return x.builder().Emit(op, {{"X", Cast(x, dtype).id()}, {"Y", Cast(y, dtype).id()}});
}

Expr Cast(const Expr& x, DType dtype) {
  if (x.is_empty()) return {x.builder(), TensorType{dtype, x.shape()}};
  return {x.builder(), CastTo(x.builder().raw(), x.id(), dtype)};
}

Expr NumberFor(const Expr& x, double number) {
  return x.builder().Full({}, number, TypeWith(x, number));
}

Expr FullLike(const Expr& x, double value) {
  return Apply("fill_any_like", x, {{"value", AsStored(value, x.dtype())}});
}

Expr Detach(const Expr& x) {
  if (!x.builder().RequiresGrad(x)) return x;
  Expr copy = Apply("assign", x);
  x.builder().raw().StopGradient(copy.id());
  return copy;
}

Expr WithGradientOf(const Expr& value, const Expr& proxy) {
  if (!proxy.builder().RequiresGrad(proxy)) return Detach(value);
  const Expr finite = Where(Apply("isfinite_v2", proxy), proxy, 0);
  return Detach(value) + (finite - Detach(finite));
}

Expr Affine(const Expr& x, double scale, double bias) {
  const DType dtype = Promoted(TypeWith(x, scale), TypeWith(x, bias));
  if (scale == 1 && bias == 0) return Cast(x, dtype);
  return Apply("scale", Cast(x, dtype),
               {{"scale", AsStored(scale, dtype)}, {"bias", AsStored(bias, dtype)}});
}

// Our op `equal` allows floats a small difference, as Paddle's does.
Expr Equal(const Expr& x, const Expr& y) {
  return x.is_float() || y.is_float() ? (x <= y) & (x >= y) : Combine("equal", x, y);
}

Expr Where(const Expr& condition, const Expr& x, const Expr& y) {
  const DType dtype = Promoted(x.dtype(), y.dtype());
  Exprs operands = {Bool(condition), Cast(x, dtype), Cast(y, dtype)};
  Shape shape;
  for (const Expr& operand : operands) {
    const int rank = std::max(operand.rank(), static_cast<int>(shape.size()));
    shape = BroadcastShapes(PadShape(shape, rank), PadShape(operand.shape(), rank));
  }
  // The others expand "as" the one that follows the data, so that they are sharded as it is.
  ExprBuilder& builder = x.builder();
  Expr& leader = *std::ranges::max_element(operands, {}, [&](const Expr& operand) {
    return std::pair(builder.Varies(operand), operand.elements());
  });
  if (leader.shape() != shape) leader = Apply("expand_v2", leader, {{"shape", shape}});
  for (Expr& operand : operands) {
    if (operand.shape() == shape) continue;
    operand = builder.Emit("expand_as_v2", {{"X", operand.id()}, {"Y", leader.id()}},
                           {{"target_shape", shape}});
  }
  return builder.Emit(
      "where", {{"Condition", operands[0].id()}, {"X", operands[1].id()}, {"Y", operands[2].id()}});
}

Expr ExtremeOfTwo(const Expr& x, const Expr& y, bool larger) {
  const char* const op = larger ? "elementwise_max" : "elementwise_min";
  if (!x.builder().RequiresGrad(x) && !x.builder().RequiresGrad(y)) return Combine(op, x, y);
  return Combine(op, x, y) * 0.5 + Combine(op, y, x) * 0.5;
}

Expr Abs(const Expr& x) {
  return x.is_float() ? Apply("abs", x) : Combine("elementwise_max", x, -x);
}

// Tables of positions round their logarithms down, as T5's buckets do, so those must be exact.
Expr Log(const Expr& x) {
  if (x.builder().Varies(x)) return Apply("log", Float(x));
  return Float(Apply("log1p", Cast(x, DType::kFloat64) - 1));
}

Expr Pow(const Expr& x, double exponent) {
  if (exponent == 0) return FullLike(x, 1);
  if (exponent == 1) return x;
  if (exponent == 0.5) return Sqrt(x);
  if (exponent == -0.5) return Apply("rsqrt", Float(x));
  if (exponent == 2 && x.is_float()) return Apply("square", x);
  if (exponent == 3 && x.is_float()) return x * x * x;
  return Apply("pow", Cast(x, TypeWith(x, exponent)), {{"factor", exponent}});
}

Expr Round(const Expr& x) {
  if (!x.is_float()) return x;
  const Expr away = Apply("round", x);
  return Where(Abs(away - x) >= 0.5, Apply("round", x * 0.5) * 2, away);
}

Expr Remainder(const Expr& x, const Expr& y) {
  const Expr rest = Combine("elementwise_mod", Detach(x), Detach(y));
  return rest.is_float() ? WithGradientOf(rest, x - y * Detach(Round((x - rest) / y))) : rest;
}

Expr LogSigmoid(const Expr& x) { return -Apply("softplus", -x); }

Expr XLogY(const Expr& x, const Expr& y) {
  return Float(x) * Log(Where(Equal(x, 0) & (y <= 0), 1, Float(y)));
}

}  // namespace shakedown
