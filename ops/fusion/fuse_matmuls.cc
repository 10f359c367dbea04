#include <algorithm>

#include "graph/passes/use_def.h"
#include "ops/fusion/fusion.h"
#include "ops/matmul/matmul.h"

namespace shakedown {

namespace {

class MatmulFusion {
 public:
  MatmulFusion(Program& program, const OpRegistry& registry, const FusionOptions& options)
      : program_(program),
        fused_def_(registry.Get("fused_matmul")),
        kept_(KeptValues(program, options)),
        readers_(program.values.size()),
        writer_(program.values.size(), kNoOp),
        removed_(program.ops.size()) {
    for (int index = 0; index < std::ssize(program.ops); ++index) {
      for (const ValueId input : AllInputs(program.ops[index])) ++readers_[input];
      for (const Values& slot : program.ops[index].outputs) {
        for (const ValueId output : slot) writer_[output] = index;
      }
    }
  }

  void Run() && {
    for (int index = 0; index < std::ssize(program_.ops); ++index) {
      const Op& op = program_.ops[index];
      if (op.Is(Trait::kCast)) {
        TakeCast(index);
      } else if (op.Is(Trait::kAddN)) {
        TakeSum(index);
      } else if (op.def->name == "elementwise_add") {
        TakeBias(index);
      }
    }
    std::erase_if(program_.ops, [&](const Op& op) { return removed_[&op - program_.ops.data()]; });
  }

 private:
  static constexpr int kNoOp = -1;

  // The position of the matmul that computes `value`, through views, if nothing else reads it and
  // it has no bias or addend yet.
  int SoleMatmulOf(ValueId value) const {
    while (readers_[value] == 1 && !kept_[value] && writer_[value] != kNoOp) {
      const OpView op(program_, program_.ops[writer_[value]]);
      if (!op.def().view)
        return IsOneGemm(op) && !op.Has("Bias") && !op.Has("Addend") ? writer_[value] : kNoOp;
      const auto is_read = [&](ValueId output) { return output != value && readers_[output] > 0; };
      if (std::ranges::any_of(Flatten(op.op().outputs), is_read)) break;
      value = op.op().inputs[0][0];
    }
    return kNoOp;
  }

  // Makes the matmul of `value` write `result` in its place, and removes the views between them.
  Op& Redirect(ValueId value, ValueId result) {
    for (; program_.ops[writer_[value]].def->view;
         value = program_.ops[writer_[value]].inputs[0][0])
      removed_[writer_[value]] = true;
    Op& op = program_.ops[writer_[result] = writer_[value]];
    const MatmulShape shape = MatmulShape::Of({program_, op});
    const TensorType& type = program_.type(result);
    op.def = &fused_def_;
    op.inputs.resize(fused_def_.inputs.size());
    op.outputs = {{result}};
    op.attributes = {{"trans_x", shape.transpose_x},
                     {"trans_y", shape.transpose_y},
                     {"fp32_out", type.dtype != program_.type(op.inputs[0][0]).dtype},
                     {"shape", type.shape}};
    return op;
  }

  // Only a gradient skips its rounding, and only to bf16. In fp16 that rounding is where a step
  // overflows, and a fused run must skip the same steps as an unfused one.
  void TakeCast(int index) {
    const OpView cast(program_, program_.ops[index]);
    if (cast.op().role != Role::kBackward || cast.op().recomputed || cast.Rank("X") == 0 ||
        cast.Type("X").dtype != DType::kBFloat16 || cast.Type("Out").dtype != DType::kFloat32 ||
        SoleMatmulOf(cast.Operand("X")) == kNoOp)
      return;
    Redirect(cast.Operand("X"), cast.Operand("Out"));
    removed_[index] = true;
  }

  // The bias may be computed after the matmul, which therefore takes the add's place.
  void TakeBias(int index) {
    const OpView add(program_, program_.ops[index]);
    const int matmul = SoleMatmulOf(add.Operand("X"));
    if (matmul == kNoOp || add.Rank("X") == 0 || program_.ops[matmul].role != add.op().role) return;
    const OpView gemm(program_, program_.ops[matmul]);
    const int64_t features = MatmulShape::Of(gemm).n;
    if (add.Type("Y") != TensorType{gemm.Type("X").dtype, {features}} ||
        add.Dims("X").back() != features ||
        (add.Int("axis") != -1 && add.Int("axis") != add.Rank("X") - 1))
      return;
    const ValueId result = add.Operand("Out");
    Op& fused = Redirect(add.Operand("X"), result);
    fused.inputs[FindSlot(fused_def_.inputs, "Bias")] = add.Operands("Y");
    std::swap(program_.ops[index], fused);
    writer_[result] = index;
    removed_[matmul] = true;
  }

  // Each matmul that ends the sum adds its result to that of the one before it.
  void TakeSum(int index) {
    Op& sum = program_.ops[index];
    const TensorType& type = program_.type(sum.outputs[0][0]);
    Values addends = sum.inputs[0];
    const auto has_type = [&](ValueId addend) { return program_.type(addend) == type; };
    if (addends.size() < 2 || type.rank() == 0 || !std::ranges::all_of(addends, has_type)) return;
    const auto ready_at = [&](ValueId addend) {
      const int matmul = SoleMatmulOf(addend);
      return matmul == kNoOp ? writer_[addend] : matmul;
    };
    std::ranges::stable_sort(addends, {}, ready_at);
    size_t first = addends.size() - 1;
    while (first > 0 && SoleMatmulOf(addends[first]) != kNoOp) --first;
    if (first + 1 == addends.size()) return;
    // The first addend's views could come after the second's matmul.
    if (SoleMatmulOf(addends[first]) != kNoOp) Redirect(addends[first], addends[first]);
    for (size_t i = first + 1; i < addends.size(); ++i) {
      const bool completes = first == 0 && i + 1 == addends.size();
      Op& fused = Redirect(addends[i], completes ? sum.outputs[0][0] : addends[i]);
      fused.inputs[FindSlot(fused_def_.inputs, "Addend")] = {addends[i - 1]};
    }
    addends.erase(addends.begin() + first, addends.end() - 1);
    sum.inputs[0] = addends;
    removed_[index] = first == 0;
  }

  Program& program_;
  const OpDef& fused_def_;
  // By value.
  std::vector<bool> kept_;
  std::vector<int> readers_;
  std::vector<int> writer_;
  // By op.
  std::vector<bool> removed_;
};

}  // namespace

void FuseMatmuls(Program& program, const OpRegistry& registry, const FusionOptions& options) {
  MatmulFusion(program, registry, options).Run();
}

}  // namespace shakedown
