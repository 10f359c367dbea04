#include "tuner/parallel/forward_passes.h"

#include <algorithm>

#include <numeric>
#include "graph/passes/rewriter.h"
#include "graph/passes/subprogram.h"
#include "graph/passes/use_def.h"
#include "ops/common/broadcast.h"
#include "tuner/parallel/blocks.h"
#include "tuner/parallel/interim_ops.h"

namespace shakedown {
namespace {

ValueId Normalized(Builder& builder, const OpView& op, const Rewriter& rewriter) {
  const Shape& shape = op.Dims("X");
  Ints dims;
  // RMS norm has no mean, and takes the last dimension.
  const bool centres = op.Has("Mean");
  for (int64_t i = centres ? op.Int("begin_norm_axis") : op.Rank("X") - 1; i < op.Rank("X"); ++i)
    dims.push_back(i);
  const auto mean = [&](ValueId x) {
    return builder.Emit("reduce_mean", {{"X", x}}, {{"dim", dims}, {"keep_dim", true}});
  };
  const auto apply = [&](const char* name, ValueId x, ValueId y) {
    return builder.Emit(name, {{"X", x}, {"Y", y}});
  };
  const ValueId x = rewriter.Mapped(op.Operand("X"));
  const ValueId centred = centres ? apply("elementwise_sub", x, mean(x)) : x;
  const ValueId spread =
      builder.Emit("scale", {{"X", mean(builder.Emit("square", {{"X", centred}}))}},
                   {{"bias", op.Real("epsilon")}});
  ValueId y = apply("elementwise_mul", centred, builder.Emit("rsqrt", {{"X", spread}}));
  for (const auto& [slot, name] :
       {std::pair("Scale", "elementwise_mul"), {"Bias", "elementwise_add"}}) {
    if (!op.Has(slot)) continue;
    y = apply(name, y,
              Reshaped(builder, rewriter.Mapped(op.Operand(slot)),
                       {shape.begin() + dims[0], shape.end()}));
  }
  return y;
}

class StageAssignment {
 public:
  StageAssignment(const Program& forward, const OpRegistry& registry, std::vector<int> first_ops)
      : source_(forward),
        rewriter_(registry, forward),
        first_ops_(std::move(first_ops)),
        crossing_(AliveBefore(forward, first_ops_)),
        activations_(Activations(forward)),
        chains_(forward) {
    for (const State& state : forward.state) {
      if (state.is_parameter) parameters_.push_back(state.in);
    }
    trained_ = Downstream(forward, parameters_);
  }

  Program Run(BlockBoundaries& boundaries) && {
    return rewriter_.Run([&](const Op& op) {
      if (stage_ + 1 < std::ssize(first_ops_) && &op == &source_.ops[first_ops_[stage_ + 1]]) {
        EnterNextStage(boundaries);
      }
      const Values outputs = Flatten(op.outputs);
      if (!trained_[outputs.front()] && !ReadsTrained(op)) return rewriter_.Copy(op);
      if (IsConditional(op)) {
        Fail(ErrorType::kUnimplemented, "{} depends on a parameter, and has no gradient",
             Describe(source_, op));
      }
      rewriter_.builder().SetStage(stage_);
      rewriter_.Copy(op, InputsOf(op));
      for (const ValueId output : outputs) {
        if (!activations_[output]) of_weights_[output] = rewriter_.Mapped(output);
      }
    });
  }

 private:
  bool ReadsTrained(const Op& op) const {
    return std::ranges::any_of(AllInputs(op), [&](ValueId input) { return trained_[input]; });
  }

  void EnterNextStage(BlockBoundaries& boundaries) {
    Builder& builder = rewriter_.builder();
    builder.SetStage(++stage_);
    of_weights_.clear();
    for (const ValueId value : crossing_[stage_]) {
      const std::string name = fmt::format("{}@stage{}", source_.name(value), stage_);
      rewriter_.Alias(value,
                      builder.Name(builder.Emit("assign", {{"X", rewriter_.Mapped(value)}}), name));
      boundaries.stage_inputs.insert(name);
    }
    builder.SetStage(kAnyStage);
  }

  Arguments InputsOf(const Op& op) {
    return rewriter_.InputsOf(op, [&](const Slot& /*slot*/, ValueId value) {
      const bool own_copy =
          !activations_[value] && (trained_[value] || (chains_.Producer(value) != nullptr &&
                                                       ReadsTrained(*chains_.Producer(value))));
      return own_copy ? OfWeights(value) : rewriter_.Mapped(value);
    });
  }

  // A value that depends on parameters alone is computed again in each stage that needs it.
  ValueId OfWeights(ValueId value) {
    if (of_weights_.contains(value)) return of_weights_[value];
    Builder& builder = rewriter_.builder();
    if (const Op* const producer = chains_.Producer(value)) {
      const Values copies = rewriter_.Clone(*producer, InputsOf(*producer));
      const Values outputs = Flatten(producer->outputs);
      for (size_t i = 0; i < outputs.size(); ++i) of_weights_[outputs[i]] = copies[i];
      return of_weights_[value];
    }
    const ValueId used = builder.Emit(kUseParameter, {{"X", rewriter_.Mapped(value)}});
    return of_weights_[value] =
               builder.Name(used, fmt::format("{}@stage{}", source_.name(value), stage_));
  }

  const Program& source_;
  Rewriter rewriter_;
  std::vector<int> first_ops_;
  std::vector<Values> crossing_;
  std::vector<bool> activations_;
  UseDef chains_;
  Values parameters_;
  std::vector<bool> trained_;
  int stage_ = 0;
  std::map<ValueId, ValueId> of_weights_;
};

// Both lists are of first ops.
Program CutAt(const Program& forward, const OpRegistry& registry, const std::vector<int>& block_ops,
              const std::vector<int>& stage_ops, BlockBoundaries& boundaries) {
  std::unordered_map<std::string_view, int> versions;
  std::vector<int> version_of(forward.values.size());
  for (const Op& op : forward.ops) {
    for (const ValueId output : Flatten(op.outputs))
      version_of[output] = versions[forward.name(output)]++;
  }
  for (size_t index = 0; const Values& alive : AliveBefore(forward, block_ops)) {
    BlockBoundaries::Block& block = boundaries.blocks.emplace_back();
    block.stage = static_cast<int>(std::ranges::upper_bound(stage_ops, block_ops[index++]) -
                                   stage_ops.begin()) -
                  1;
    for (const ValueId value : alive)
      block.inputs.emplace_back(forward.name(value), version_of[value]);
  }
  return StageAssignment(forward, registry, stage_ops).Run(boundaries);
}

}  // namespace

Program DecomposeNorms(const Program& forward, const OpRegistry& registry) {
  const UseDef chains(forward);
  Rewriter rewriter(registry, forward);
  return rewriter.Run([&](const Op& op) {
    const OpView view(forward, op);
    const auto is_read = [&](const char* slot) {
      return view.Has(slot) && !chains.Users(view.Operand(slot)).empty();
    };
    if (!op.Is(Trait::kLayerNorm) || is_read("Mean") || is_read("Variance")) {
      return rewriter.Copy(op);
    }
    rewriter.Replace(view.Operand("Y"), Normalized(rewriter.builder(), view, rewriter));
  });
}

bool HasTooFewKeyHeads(const OpView& op, int64_t shards) {
  return op.Is(Trait::kAttention) && op.Has("K") && op.Dims("K")[2] % shards != 0 &&
         op.Dims("Q")[2] % shards == 0;
}

Program RepeatKeyHeads(const Program& forward, const OpRegistry& registry, int64_t shards) {
  Rewriter rewriter(registry, forward);
  Builder& builder = rewriter.builder();
  return rewriter.Run([&](const Op& op) {
    if (!HasTooFewKeyHeads({forward, op}, shards)) return rewriter.Copy(op);
    rewriter.Copy(op, rewriter.InputsOf(op, [&](const Slot& slot, ValueId old) {
      ValueId x = rewriter.Mapped(old);
      if (slot.name != "K" && slot.name != "V") return x;
      const Shape shape = forward.type(old).shape;
      const int64_t heads = std::lcm(shape[2], shards);
      x = builder.Emit("unsqueeze2", {{"X", x}}, {{"axes", Ints{3}}});
      x = builder.Emit("expand_v2", {{"X", x}},
                       {{"shape", Ints{-1, -1, -1, heads / shape[2], -1}}});
      return Reshaped(builder, x, {shape[0], shape[1], heads, shape[3]});
    }));
  });
}

Program AssignStages(const Program& forward, const OpRegistry& registry, int64_t stage_count,
                     BlockBoundaries& boundaries) {
  const Blocks blocks = Blocks::Of(forward, stage_count);
  return CutAt(forward, registry, blocks.starts, FirstOpsOfStages(blocks, stage_count), boundaries);
}

Program KeepStages(Program forward, const OpRegistry& registry, BlockBoundaries& boundaries) {
  std::vector<int> starts;
  for (int index = 0; Op & op : forward.ops) {
    if (std::exchange(op.stage, kAnyStage) == std::ssize(starts)) starts.push_back(index);
    ++index;
  }
  return CutAt(forward, registry, starts, starts, boundaries);
}

Program Autocast(const Program& forward, const OpRegistry& registry, DType precision) {
  const std::vector<bool> fed = Downstream(forward, forward.feeds);
  const std::vector<bool> from_weights = DownstreamOfParameters(forward);
  const UseDef chains(forward);
  Rewriter rewriter(registry, forward);
  Builder& builder = rewriter.builder();
  std::map<std::pair<ValueId, int>, ValueId> casts;
  const auto as = [&](DType dtype, ValueId old, int stage) {
    const ValueId value = rewriter.Mapped(old);
    const DType has = builder.TypeOf(value).dtype;
    if (has == dtype || forward.type(old).dtype != DType::kFloat32) return value;
    // A frozen weight that is kept in half precision needs no round trip through fp32.
    if (const Op* const upcast = chains.Producer(old);
        !fed[old] && upcast != nullptr && upcast->Is(Trait::kCast) &&
        forward.type(upcast->inputs[0][0]).dtype == dtype)
      return rewriter.Mapped(upcast->inputs[0][0]);
    const auto [cast, is_new] = casts.try_emplace({value, stage});
    if (is_new) {
      cast->second = builder.Emit("cast", {{"X", value}},
                                  {{"in_dtype", Code(has)}, {"out_dtype", Code(dtype)}});
      builder.Name(cast->second, fmt::format("{}@{}", builder.program().name(value), Name(dtype)));
    }
    return cast->second;
  };
  // An op that follows its inputs takes the highest precision among its activations. Weights and
  // constants are cast to match.
  const auto runs_in_half = [&](const Op& op) {
    // A product with no weight in it builds a table, such as RoPE's angles, which needs fp32.
    if (op.def->precision != Precision::kFollow)
      return op.Is(Trait::kContraction) && from_weights[op.outputs[0][0]];
    std::set<DType> dtypes;
    for (const ValueId input : DataInputs(op)) {
      if (fed[input]) dtypes.insert(builder.TypeOf(rewriter.Mapped(input)).dtype);
    }
    return dtypes.contains(precision) && !dtypes.contains(DType::kFloat32);
  };
  const auto autocast = [&](const Op& op) {
    if (IsConditional(op)) return rewriter.Copy(op);
    const DType dtype = runs_in_half(op) ? precision : DType::kFloat32;
    rewriter.Copy(op, rewriter.InputsOf(op, [&](const Slot& slot, ValueId value) {
      return slot.shape_only ? rewriter.Mapped(value)
                             : as(slot.fp32 ? DType::kFloat32 : dtype, value, op.stage);
    }));
  };
  return rewriter.Run(autocast, [&] {
    const ValueId loss = forward.outputs.back();
    builder.SetStage(std::ranges::max(forward.ops, {}, &Op::stage).stage);
    rewriter.Replace(loss, as(DType::kFloat32, loss, kAnyStage));
  });
}

}  // namespace shakedown
