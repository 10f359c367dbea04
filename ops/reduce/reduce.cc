#include "ops/reduce/reduce.h"

#include "ops/common/broadcast.h"
#include "ops/common/folding.h"
#include "ops/elementwise/arithmetic.h"
#include "ops/reduce/family.h"

namespace shakedown {
namespace {

// Reduced entries become `mark`, or go where `keep` is false.
template <typename List>
List Reduced(const AttributeView& op, const List& list, bool keep, typename List::value_type mark) {
  const std::vector<bool> reduced = ReducedDimensions(op, static_cast<int>(list.size()));
  List result;
  for (size_t i = 0; i < list.size(); ++i) {
    if (!reduced[i] || keep) result.push_back(reduced[i] ? mark : list[i]);
  }
  return result;
}

bool KeepsDimensions(const OpView& op) {
  return op.attributes().contains("keep_dim") && op.Bool("keep_dim");
}

// As in Paddle, a sum of integers or bools has 64 bits unless `out_dtype` says otherwise.
DType ResultDType(const Inference& op) {
  const std::string& name = op.def().name;
  const DType dtype = op.Type("X").dtype;
  const int64_t wanted = op.attributes().contains("out_dtype") ? op.Int("out_dtype") : -1;
  if (name == "reduce_sum" && !IsFloat(dtype))
    return wanted < 0 ? DType::kInt64 : DTypeOfCode(wanted);
  if (wanted >= 0 && wanted != Code(dtype)) {
    Fail(ErrorType::kUnimplemented, "an out_dtype other than X's is not supported");
  }
  if (name.ends_with("mean")) op.RequireFloat("X");
  if (name == "reduce_any" || name == "reduce_all")
    op.RequireType("X", {DType::kBool, op.Dims("X")});
  return dtype;
}

// The product of a shape is how programs count a tensor's elements.
std::optional<Ints> KnownProduct(const OpView& op, const TensorType& type) {
  if (op.def().name != "reduce_prod" || type.elements() != 1) return std::nullopt;
  return Folded(type, [&]<typename T>(T, int64_t /*index*/) -> std::optional<T> {
    T product = 1;
    for (int64_t i = 0; i < op.Size("X"); ++i) {
      const std::optional<T> factor = KnownElement<T>(op, "X", i);
      if (!factor) return std::nullopt;
      product = static_cast<T>(Wrapping(product) * Wrapping(*factor));
    }
    return product;
  });
}

void Infer(Inference& op) {
  const TensorType type{ResultDType(op), Reduced(op, op.Dims("X"), KeepsDimensions(op), 1)};
  op.Set("Out", type, KnownProduct(op, type));
}

// A tensor of the result's size, in a shape that broadcasts against X.
ValueId Unreduced(GradientBuilder& g, ValueId value) {
  return Reshaped(g.builder(), value, Reduced(g, g.Dims("X"), true, 1));
}

// Expanding "as X" lets a partitioner see that the gradient is sharded as X is.
void SpreadOverX(GradientBuilder& g, ValueId value) {
  g.Set("X", g.Emit("expand_as_v2", {{"X", Unreduced(g, value)}, {"Y", g.Forward("X")}},
                    {{"target_shape", g.Dims("X")}}));
}

void SumGradient(GradientBuilder& g) { SpreadOverX(g, g.Grad("Out")); }

void MeanGradient(GradientBuilder& g) {
  const ValueId upstream = g.Grad("Out");
  const double share = static_cast<double>(g.builder().TypeOf(upstream).elements()) /
                       static_cast<double>(Elements(g.Dims("X")));
  SpreadOverX(g, g.Emit("scale", {{"X", upstream}}, {{"scale", static_cast<float>(share)}}));
}

// As in Paddle, every element that ties for the extreme gets the whole gradient.
void ExtremeGradient(GradientBuilder& g, std::string_view reaches) {
  const ValueId x = g.Forward("X");
  const ValueId hits = g.Emit(reaches, {{"X", x}, {"Y", Unreduced(g, g.Forward("Out"))}});
  const ValueId mask =
      g.Emit("cast", {{"X", hits}},
             {{"in_dtype", Code(DType::kBool)}, {"out_dtype", Code(g.builder().TypeOf(x).dtype)}});
  g.Set("X", g.Emit("elementwise_mul", {{"X", mask}, {"Y", Unreduced(g, g.Grad("Out"))}}));
}

// As in Paddle, this is not a number where X is zero.
void ProductGradient(GradientBuilder& g) {
  const ValueId scaled = g.Emit("elementwise_mul", {{"X", g.Grad("Out")}, {"Y", g.Forward("Out")}});
  g.Set("X", g.Emit("elementwise_div", {{"X", Unreduced(g, scaled)}, {"Y", g.Forward("X")}}));
}

void SquaredNormGradient(GradientBuilder& g) {
  const ValueId twice = g.Emit("scale", {{"X", Unreduced(g, g.Grad("Out"))}}, {{"scale", 2}});
  g.Set("X", g.Emit("elementwise_mul", {{"X", g.Forward("X")}, {"Y", twice}}));
}

// How the partial results over the shards of a reduced dimension combine.
enum class Parts { kAdd, kAverage, kDoNotCombine };

OpDef Reduction(std::string name, Parts parts, std::function<void(GradientBuilder&)> gradient) {
  const auto rule = [=](const OpView& op) {
    const std::string letters = Letters(op.Rank("X"));
    const std::string in =
        parts == Parts::kDoNotCombine ? Reduced(op, letters, true, '.') : letters;
    std::string out = Reduced(op, letters, KeepsDimensions(op), '.');
    out.resize(op.Rank("Out"), '.');
    return ShardingRule{.of_slot = {{"X", in}, {"Out", out}}, .averages = parts == Parts::kAverage};
  };
  return {.name = std::move(name),
          .inputs = {"X"},
          .outputs = {"Out"},
          .infer = Infer,
          .gradient = std::move(gradient),
          .sharding = rule,
          .precision = parts == Parts::kDoNotCombine ? Precision::kFollow : Precision::kFull,
          .keeps_zeros = parts == Parts::kAdd,
          .traits = {Trait::kReduction}};
}

OpDef AlongDimensions(OpDef def) {
  def.defaults = {{"dim", Ints{0}}, {"keep_dim", false}, {"reduce_all", false}, {"out_dtype", -1}};
  def.inputs = {"X", Slot("AxisTensorList").Overrides("dim"), Slot("AxisTensor").Overrides("dim")};
  return def;
}

}  // namespace

std::vector<bool> ReducedDimensions(const AttributeView& op, int rank) {
  const bool all = !op.attributes().contains("dim") || op.Bool("reduce_all") ||
                   op.IntList("dim").empty() || rank == 0;
  std::vector<bool> reduced(rank, all);
  if (all) return reduced;
  for (const int64_t axis : op.IntList("dim")) reduced[NormalizeAxis(axis, rank)] = true;
  return reduced;
}

std::vector<AroundAxis> ReductionSteps(const OpView& op) {
  Shape shape = op.Dims("X");
  const std::vector<bool> reduced = ReducedDimensions(op, op.Rank("X"));
  std::vector<AroundAxis> steps;
  for (int end = op.Rank("X"); end > 0; --end) {
    int begin = end;
    while (begin > 0 && (reduced[begin - 1] || shape[begin - 1] == 1)) --begin;
    const AroundAxis step{Elements(shape, 0, begin), Elements(shape, begin, end),
                          Elements(shape, end, op.Rank("X"))};
    if (step.length > 1) steps.push_back(step);
    std::fill(shape.begin() + begin, shape.begin() + end, 1);
  }
  if (steps.empty()) steps.push_back({1, 1, op.Size("X")});
  return steps;
}

void DefineReductions(OpRegistry& ops) {
  ops.Add(AlongDimensions(Reduction("reduce_sum", Parts::kAdd, SumGradient)));
  ops.Add(AlongDimensions(Reduction("reduce_mean", Parts::kAverage, MeanGradient)));
  ops.Add(AlongDimensions(Reduction("reduce_max", Parts::kDoNotCombine, [](GradientBuilder& g) {
    ExtremeGradient(g, "greater_equal");
  })));
  ops.Add(AlongDimensions(Reduction("reduce_min", Parts::kDoNotCombine,
                                    [](GradientBuilder& g) { ExtremeGradient(g, "less_equal"); })));
  ops.Add(AlongDimensions(Reduction("reduce_prod", Parts::kDoNotCombine, ProductGradient)));
  for (const char* name : {"reduce_any", "reduce_all"}) {
    ops.Add(AlongDimensions(Reduction(name, Parts::kDoNotCombine, {})));
  }
  ops.Add(Reduction("mean", Parts::kAverage, MeanGradient));

  OpDef squared_norm = Reduction("squared_l2_norm", Parts::kAdd, SquaredNormGradient);
  squared_norm.infer = [](Inference& op) {
    op.RequireFloat("X");
    op.Set("Out", {op.Type("X").dtype, {1}});
  };
  ops.Add(squared_norm);
}

}  // namespace shakedown
