#include "ops/fusion/lowering.h"

#include <algorithm>

#include "graph/half_float.h"
#include "ops/common/broadcast.h"
#include "ops/elementwise/activation.h"
#include "ops/elementwise/scale.h"
#include "ops/random/dropout.h"
#include "ops/reduce/reduce.h"

namespace shakedown {

namespace symbolic {

using Kind = LoopNode::Kind;

// A node of a loop, or without a loop a constant. Arithmetic on it appends nodes.
struct Vec {
  Loop* loop = nullptr;
  int32_t node = LoopNode::kNone;
  float constant = 0;
};

Vec Splat(float number) { return {.constant = number}; }

// At least one operand must belong to a loop.
Vec Apply(Kind kind, std::initializer_list<Vec> operands) {
  Loop* const loop = std::ranges::find_if(operands, &Vec::loop)->loop;
  LoopNode node{kind};
  std::ranges::transform(operands, node.operands.begin(), [&](const Vec& operand) {
    return operand.loop != nullptr ? operand.node : loop->Add({.constant = operand.constant});
  });
  return {loop, loop->Add(node)};
}

// What activation_functions-inl.h needs of a device.
#define ACTIVATION_FUNCTION inline
Vec operator+(Vec a, Vec b) { return Apply(Kind::kAdd, {a, b}); }
Vec operator-(Vec a, Vec b) { return Apply(Kind::kSubtract, {a, b}); }
Vec operator/(Vec a, Vec b) { return Apply(Kind::kDivide, {a, b}); }
Vec operator*(Vec a, Vec b) {
  return a.loop == nullptr && a.constant == 1 ? b : Apply(Kind::kMultiply, {a, b});
}
Vec MulAdd(Vec a, Vec b, Vec c) { return Apply(Kind::kMulAdd, {a, b, c}); }
Vec IsLess(Vec a, Vec b) { return Apply(Kind::kIsLess, {a, b}); }
Vec IsAtMost(Vec a, Vec b) { return Apply(Kind::kIsAtMost, {a, b}); }
Vec IsEqual(Vec a, Vec b) { return Apply(Kind::kIsEqual, {a, b}); }
Vec Where(Vec holds, Vec yes, Vec no) { return Apply(Kind::kWhere, {holds, yes, no}); }
Vec Abs(Vec x) { return Apply(Kind::kAbs, {x}); }
Vec CopySign(Vec size, Vec sign) { return Apply(Kind::kCopySign, {size, sign}); }
Vec Sqrt(Vec x) { return Apply(Kind::kSqrt, {x}); }
Vec Rsqrt(Vec x) { return Apply(Kind::kRsqrt, {x}); }
Vec Exp(Vec x) { return Apply(Kind::kExp, {x}); }
Vec Log(Vec x) { return Apply(Kind::kLog, {x}); }
Vec Tanh(Vec x) { return Apply(Kind::kTanh, {x}); }
Vec Sigmoid(Vec x) { return Apply(Kind::kSigmoid, {x}); }
Vec NormalDensity(Vec x) { return Apply(Kind::kNormalDensity, {x}); }
Vec NormalDistribution(Vec x, Vec density) {
  return Apply(Kind::kNormalDistribution, {x, density});
}

#include "ops/elementwise/activation_functions-inl.h"

// Writes one op as a loop over the elements of `shape`.
class OpLoop {
 public:
  explicit OpLoop(const OpView& view) : op(view) {}

  void IterateOver(const Shape& shape, int64_t columns = 0) {
    shape_ = shape;
    loop_.size = Elements(shape);
    loop_.columns = columns;
  }
  void Refuse() { refused_ = true; }

  Vec Load(std::string_view slot, int index = 0) { return Load(slot, index, {1, loop_.size}); }
  Vec LoadPerRow(std::string_view slot) { return Load(slot, 0, PerRow()); }
  Vec LoadPerColumn(std::string_view slot) { return Load(slot, 0, {1, loop_.columns}); }
  Vec LoadBroadcast(std::string_view slot, int64_t axis) {
    const Shape dims = PadShape(op.Dims(slot), static_cast<int>(shape_.size()), axis);
    int64_t end = std::ssize(dims);
    while (end > 0 && dims[end - 1] == 1) --end;
    int64_t begin = 0;
    while (begin < end && dims[begin] == 1) ++begin;
    if (Elements(shape_, begin, end) != op.Size(slot)) Refuse();
    return Load(slot, 0, {Elements(shape_, end, std::ssize(dims)), op.Size(slot)});
  }
  Vec Draw() { return {&loop_, loop_.Add({Kind::kDraw})}; }

  Vec RowSum(Vec x) {
    if (loop_.columns > kLongestSummedRow) Refuse();
    return Apply(Kind::kRowSum, {x});
  }
  Vec RowMean(Vec x) { return RowSum(x) / Splat(static_cast<float>(loop_.columns)); }

  // Each does nothing if the slot is left out.
  void Store(std::string_view slot, Vec x) { Write(Kind::kStore, slot, x, {1, loop_.size}); }
  void StorePerRow(std::string_view slot, Vec x) { Write(Kind::kStore, slot, x, PerRow()); }
  void StoreColumnSum(std::string_view slot, Vec x) {
    Write(Kind::kColumnSum, slot, x, {1, loop_.columns});
  }

  std::optional<Loop> Finish() && {
    return refused_ ? std::nullopt : std::optional(std::move(loop_));
  }

  const OpView& op;

 private:
  IndexMap PerRow() const { return {loop_.columns, loop_.rows()}; }

  DType CheckedType(std::string_view slot, int index) {
    const DType dtype = op.Type(slot, index).dtype;
    if (AccumulationType(dtype) != DType::kFloat32 && slot != "Mask") Refuse();
    return dtype;
  }
  Vec Load(std::string_view slot, int index, IndexMap map) {
    CheckedType(slot, index);
    return {&loop_,
            loop_.Add({.kind = Kind::kLoad, .tensor = op.Operand(slot, index), .map = map})};
  }
  void Write(Kind kind, std::string_view slot, Vec x, IndexMap map) {
    if (!op.Has(slot)) return;
    const DType dtype = CheckedType(slot, 0);
    if (kind == Kind::kStore && IsHalfPrecision(dtype))
      x = Apply(dtype == DType::kFloat16 ? Kind::kRoundToFloat16 : Kind::kRoundToBFloat16, {x});
    LoopNode node{.kind = kind, .tensor = op.Operand(slot), .dtype = dtype, .map = map};
    node.operands[0] = x.node;
    loop_.Add(node);
  }

  Shape shape_;
  Loop loop_;
  bool refused_ = false;
};

template <Kind Function>
void Binary(OpLoop& loop) {
  const int64_t axis = loop.op.Int("axis");
  loop.IterateOver(loop.op.Dims("Out"));
  loop.Store("Out",
             Apply(Function, {loop.LoadBroadcast("X", axis), loop.LoadBroadcast("Y", axis)}));
}

// A cast or a broadcast.
void Copy(OpLoop& loop) {
  loop.IterateOver(loop.op.Dims("Out"));
  loop.Store("Out", loop.LoadBroadcast("X", -1));
}

void Scale(OpLoop& loop) {
  const ScaleRule rule = ScaleRule::Of(loop.op);
  const auto number = [](double value) { return Splat(static_cast<float>(value)); };
  loop.IterateOver(loop.op.Dims("X"));
  const Vec x = rule.before == 0 ? loop.Load("X") : loop.Load("X") + number(rule.before);
  loop.Store("Out", MulAdd(x, number(rule.scale), number(rule.after)));
}

void AddN(OpLoop& loop) {
  constexpr int kMostAddends = 8;
  if (loop.op.Count("X") > kMostAddends) return loop.Refuse();
  loop.IterateOver(loop.op.Dims("Out"));
  Vec total = loop.Load("X");
  for (int i = 1; i < loop.op.Count("X"); ++i) total = total + loop.Load("X", i);
  loop.Store("Out", total);
}

template <typename Function>
void Activation(OpLoop& loop) {
  const auto function = FunctionOf<Function>(loop.op);
  const std::string& saved = loop.op.def().inputs.front().name;
  loop.IterateOver(loop.op.Dims(saved));
  if (!loop.op.Has("Out@GRAD")) return loop.Store("Out", function.Value(loop.Load("X")));
  loop.Store("X@GRAD", loop.Load("Out@GRAD") * function.Derivative(loop.Load(saved)));
}

void GatedActivation(OpLoop& loop) {
  const std::string& name = loop.op.String("activation");
  loop.IterateOver(loop.op.Dims("X"));
  const Vec x = loop.Load("X");
  const Vec gate = name == "silu"   ? SwishFunction{1}.Value(x)
                   : name == "gelu" ? ErfGeluFunction::Value(x)
                                    : TanhGeluFunction::Value(x);
  loop.Store("Out", gate * loop.Load("Y"));
}

// A loop numbers its draws from one offset, so the shard must be contiguous in the global tensor.
void Dropout(OpLoop& loop) {
  const OpView& op = loop.op;
  const DropoutRule rule = DropoutRule::Of(op);
  const Shape& local = op.Dims("X");
  const Shape& global = op.IntList("global_shape");
  const bool contiguous =
      global.empty() || (global.size() == local.size() &&
                         std::equal(global.begin() + 1, global.end(), local.begin() + 1));
  if (!contiguous || !op.IntList("strided_shards").empty() || op.Bool("fix_seed"))
    return loop.Refuse();
  loop.IterateOver(local);
  const Vec x = loop.Load("X");
  const Vec kept =
      rule.chance > 0 ? IsAtMost(Splat(rule.chance), loop.Draw()) : Where(x, Splat(1), Splat(1));
  loop.Store("Mask", kept);
  loop.Store("Out", x * (rule.chance > 0 ? Splat(rule.factor) * kept : Splat(rule.factor)));
}

void DropoutGradient(OpLoop& loop) {
  loop.IterateOver(loop.op.Dims("Mask"));
  const Vec factor = Splat(DropoutRule::Of(loop.op).factor) * loop.Load("Mask");
  loop.Store("X@GRAD", loop.Load("Out@GRAD") * factor);
}

// Only over leading or trailing dimensions, and not down to one number, for which a loop would have
// one long row or column.
template <bool Averages>
void Reduction(OpLoop& loop) {
  const std::vector<AroundAxis> steps = ReductionSteps(loop.op);
  const AroundAxis& step = steps.front();
  if (steps.size() > 1 || step.length == 1 || (step.outer == 1) == (step.inner == 1))
    return loop.Refuse();
  loop.IterateOver(loop.op.Dims("X"), step.inner == 1 ? step.length : step.inner);
  const Vec x = loop.Load("X");
  if (step.inner == 1) return loop.StorePerRow("Out", Averages ? loop.RowMean(x) : loop.RowSum(x));
  loop.StoreColumnSum("Out", Averages ? x / Splat(static_cast<float>(step.length)) : x);
}

// Layer norm, and without a `Mean` RMS norm, whose `Variance` is then the mean square.
Vec IterateOverNorm(OpLoop& loop) {
  loop.IterateOver(loop.op.Dims("X"), loop.op.Size("X") / loop.op.Size("Variance"));
  return loop.Load("X");
}

Vec Scaled(OpLoop& loop, Vec x) {
  return loop.op.Has("Scale") ? x * loop.LoadPerColumn("Scale") : x;
}

void Norm(OpLoop& loop) {
  Vec x = IterateOverNorm(loop);
  if (loop.op.Has("Mean")) {
    const Vec mean = loop.RowMean(x);
    loop.StorePerRow("Mean", mean);
    x = x - mean;
  }
  const Vec variance = loop.RowMean(x * x);
  loop.StorePerRow("Variance", variance);
  const Vec y = Scaled(loop, x * Rsqrt(variance + Splat(loop.op.Float("epsilon"))));
  loop.Store("Y", loop.op.Has("Bias") ? y + loop.LoadPerColumn("Bias") : y);
}

void NormGradient(OpLoop& loop) {
  const bool centres = loop.op.Has("Mean");
  const Vec x = IterateOverNorm(loop);
  const Vec inverse = Rsqrt(loop.LoadPerRow("Variance") + Splat(loop.op.Float("epsilon")));
  const Vec normal = (centres ? x - loop.LoadPerRow("Mean") : x) * inverse;
  const Vec dy = loop.Load("Y@GRAD");
  loop.StoreColumnSum("Scale@GRAD", dy * normal);
  loop.StoreColumnSum("Bias@GRAD", dy);
  const Vec upstream = Scaled(loop, dy);
  const Vec across = upstream - normal * loop.RowMean(upstream * normal);
  loop.Store("X@GRAD", (centres ? across - loop.RowMean(upstream) : across) * inverse);
}

struct Lowering {
  void (*lower)(OpLoop&);
  ActivationFilter applies = nullptr;
};

std::multimap<std::string, Lowering, std::less<>> AllLowerings() {
  std::multimap<std::string, Lowering, std::less<>> all = {
      {"elementwise_add", {Binary<Kind::kAdd>}},
      {"elementwise_sub", {Binary<Kind::kSubtract>}},
      {"elementwise_mul", {Binary<Kind::kMultiply>}},
      {"elementwise_div", {Binary<Kind::kDivide>}},
      {"elementwise_max", {Binary<Kind::kMaximum>}},
      {"elementwise_min", {Binary<Kind::kMinimum>}},
      {"cast", {Copy}},
      {"expand_v2", {Copy}},
      {"expand_as_v2", {Copy}},
      {"scale", {Scale}},
      {"sum", {AddN}},
      {"gated_activation", {GatedActivation}},
      {"dropout", {Dropout}},
      {"dropout_grad", {DropoutGradient}},
      {"reduce_sum", {Reduction<false>}},
      {"reduce_mean", {Reduction<true>}},
      {"layer_norm", {Norm}},
      {"rms_norm", {Norm}},
      {"layer_norm_grad", {NormGradient}},
      {"rms_norm_grad", {NormGradient}}};
  ForEachActivation(
      [&]<typename Function>(const std::string& name, Function, ActivationFilter applies) {
        for (const char* suffix : {"", "_grad"})
          all.insert({name + suffix, {Activation<Function>, applies}});
      });
  return all;
}

#undef ACTIVATION_FUNCTION

}  // namespace symbolic

std::optional<Loop> LowerToLoop(const OpView& op) {
  static const auto lowerings = symbolic::AllLowerings();
  for (auto [entry, end] = lowerings.equal_range(op.def().name); entry != end; ++entry) {
    if (entry->second.applies != nullptr && !entry->second.applies(op)) continue;
    symbolic::OpLoop loop(op);
    entry->second.lower(loop);
    return std::move(loop).Finish();
  }
  return std::nullopt;
}

bool NeedsLoop(const Op& op) {
  return op.def->name == "gated_activation" || op.def->name.starts_with("rms_norm");
}

}  // namespace shakedown
