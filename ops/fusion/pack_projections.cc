#include <algorithm>
#include <array>
#include <set>
#include <span>

#include "ops/common/broadcast.h"
#include "ops/fusion/fusion.h"
#include "ops/fusion/matching.h"
#include "ops/matmul/matmul.h"
#include "ops/reduce/reduce.h"

namespace shakedown {
namespace {

// What computes one of Q, K and V, and what reads its gradient. Any of the ops may be missing but
// the first.
struct Projection {
  const Op* matmul = nullptr;
  const Op* bias = nullptr;
  const Op* rotation = nullptr;
  const Op* rotation_gradient = nullptr;
  const Op* weight_gradient = nullptr;
  const Op* bias_gradient = nullptr;
  const Op* input_gradient = nullptr;
  // The sum of the input's gradients, and this projection's term in it.
  const Op* input_sum = nullptr;
  ValueId input_term = kNoValue;
};

struct Projections {
  const Op* attention = nullptr;
  const Op* gradient = nullptr;
  std::array<Projection, 3> parts;

  const Projection& first() const { return parts[0]; }
  // The same operand of the same op of each part.
  Values Gather(const Op* Projection::*op, int input) const {
    Values values;
    for (const Projection& part : parts)
      values.push_back(input < 0 ? (part.*op)->outputs[0][0] : (part.*op)->inputs[input][0]);
    return values;
  }
  const Op& Earliest(const Op* Projection::*op) const {
    return *std::min({parts[0].*op, parts[1].*op, parts[2].*op});
  }
};
constexpr int kResult = -1;

class ProjectionMatcher {
 public:
  ProjectionMatcher(const Editor& editor, const Op& attention)
      : editor_(editor), attention_(editor.View(attention)), found_{&attention} {}

  std::optional<Projections> Run() && {
    for (const Op* const user : editor_.Users(attention_.Operand("LogSumExp"))) {
      if (user->Is(Trait::kAttention) && found_.gradient == nullptr) found_.gradient = user;
    }
    for (size_t i = 0; const char* slot : {"Q", "K", "V"}) {
      Projection& part = found_.parts.at(i++);
      if (!FindForward(slot, part) || (found_.gradient != nullptr && !FindBackward(slot, part)))
        return std::nullopt;
    }
    return AreAlike(found_.parts[0], found_.parts[1]) &&
                   AreAlike(found_.parts[0], found_.parts[2]) && RotateAlike()
               ? std::optional(found_)
               : std::nullopt;
  }

 private:
  // The op that writes the value through views, if none of those has another user.
  const Op* SoleSource(ValueId value) const {
    for (; editor_.SoleUser(value) != nullptr; value = editor_.Behind(value)->inputs[0][0]) {
      if (!IsPlainView(editor_.Behind(value))) return editor_.Behind(value);
    }
    return nullptr;
  }

  bool FindForward(const char* slot, Projection& part) const {
    const ValueId operand = attention_.Operand(slot);
    const Shape& shape = attention_.Dims(slot);
    if (editor_.Users(operand).size() != (found_.gradient != nullptr ? 2 : 1) ||
        std::ranges::count(Flatten(attention_.op().inputs), operand) != 1 ||
        (found_.gradient != nullptr && editor_.View(*found_.gradient).Operand(slot) != operand))
      return false;
    const Op* op = editor_.Behind(operand);
    if (IsPlainView(op)) op = SoleSource(op->inputs[0][0]);
    if (IsOneOf(op, {"rotary_embedding"})) {
      if (editor_.View(*op).Dims("X") != shape || editor_.View(*op).Int("fixed_heads") != 0)
        return false;
      op = SoleSource((part.rotation = op)->inputs[0][0]);
    }
    const int64_t columns = shape[2] * shape[3];
    if (!OperandsOf(editor_, op, "elementwise_add").empty()) {
      const OpView add = editor_.View(*op);
      if (add.Dims("Y") != Shape{columns} || add.Rank("X") == 0 || add.Dims("X").back() != columns)
        return false;
      op = SoleSource((part.bias = op)->inputs[0][0]);
    }
    if (!IsOneOf(op, {"matmul", "matmul_v2"}) || !IsOneGemm(editor_.View(*op))) return false;
    const MatmulShape gemm = MatmulShape::Of(editor_.View(*(part.matmul = op)));
    return !gemm.transpose_x && gemm.n == columns;
  }

  // Sorts the ops that read a projection's gradient through views. Fails on any other kind.
  bool FindReaders(ValueId value, const MatmulShape& gemm, Projection& part) const {
    if (editor_.IsKept(value)) return false;
    return std::ranges::all_of(editor_.Users(value), [&](const Op* user) {
      if (IsPlainView(user)) return FindReaders(user->outputs[0][0], gemm, part);
      const OpView op = editor_.View(*user);
      const auto is_first = [&](const Op*& place) { return std::exchange(place, user) == nullptr; };
      if (IsOneOf(user, {"reduce_sum"})) {
        const std::vector<AroundAxis> steps = ReductionSteps(op);
        return steps.size() == 1 && steps[0].outer == 1 && steps[0].inner == gemm.n &&
               is_first(part.bias_gradient);
      }
      if (!IsOneOf(user, {"matmul_v2"}) || op.Rank("X") != 2 || op.Rank("Y") != 2 ||
          op.Operand("X") == op.Operand("Y") || editor_.Dims(value) != Shape{gemm.m, gemm.n})
        return false;
      if (op.Bool("trans_x")) {
        return !op.Bool("trans_y") && op.Operand(gemm.transpose_y ? "X" : "Y") == value &&
               is_first(part.weight_gradient);
      }
      return op.Operand("X") == value && op.Bool("trans_y") != gemm.transpose_y &&
             op.Dims("Y") == gemm.y && is_first(part.input_gradient);
    });
  }

  bool FindBackward(const char* slot, Projection& part) const {
    ValueId value = editor_.View(*found_.gradient).Operand(GradName(slot));
    while (IsOneOf(editor_.SoleUser(value), {"assign"}))
      value = editor_.SoleUser(value)->outputs[0][0];
    if (part.rotation != nullptr) {
      const Op* const back = part.rotation_gradient = editor_.SoleUser(value);
      if (!IsOneOf(back, {"rotary_embedding"}) || back->inputs[0][0] != value ||
          editor_.View(*back).Int("fixed_heads") != 0)
        return false;
      value = back->outputs[0][0];
    }
    if (!FindReaders(value, MatmulShape::Of(editor_.View(*part.matmul)), part)) return false;
    if (part.input_gradient == nullptr) return true;
    part.input_term = part.input_gradient->outputs[0][0];
    while (IsPlainView(part.input_sum = editor_.SoleUser(part.input_term)))
      part.input_term = part.input_sum->outputs[0][0];
    return part.input_sum != nullptr && part.input_sum->Is(Trait::kAddN) &&
           std::ranges::count(part.input_sum->inputs[0], part.input_term) == 1;
  }

  // Whether both ops are missing, or both have the same attributes and read the same tensor here.
  bool ReadAlike(const Op* a, const Op* b, int input) const {
    if (a == nullptr || b == nullptr) return a == b;
    return a->attributes == b->attributes &&
           BaseOf(editor_, a->inputs[input][0]) == BaseOf(editor_, b->inputs[input][0]) &&
           editor_.Dims(a->inputs[input][0]) == editor_.Dims(b->inputs[input][0]);
  }

  bool AreAlike(const Projection& a, const Projection& b) const {
    const auto both = [&](const Op* Projection::*op) {
      return (a.*op == nullptr) == (b.*op == nullptr);
    };
    const bool transposed = MatmulShape::Of(editor_.View(*a.matmul)).transpose_y;
    return ReadAlike(a.matmul, b.matmul, 0) &&
           ReadAlike(a.weight_gradient, b.weight_gradient, transposed ? 1 : 0) &&
           both(&Projection::bias) && both(&Projection::bias_gradient) &&
           a.input_sum == b.input_sum;
  }

  bool RotateAlike() const {
    const Projection& q = found_.parts[0];
    const Projection& k = found_.parts[1];
    return found_.parts[2].rotation == nullptr &&
           std::ranges::all_of(std::array{1, 2}, [&](int table) {
             return ReadAlike(q.rotation, k.rotation, table) &&
                    ReadAlike(q.rotation_gradient, k.rotation_gradient, table);
           });
  }

  const Editor& editor_;
  OpView attention_;
  Projections found_;
};

class ProjectionPacker {
 public:
  ProjectionPacker(Editor& editor, const Projections& found)
      : editor_(editor),
        found_(found),
        attention_(editor.View(*found.attention)),
        gemm_(MatmulShape::Of(editor.View(*found.first().matmul))),
        packed_(attention_.Dims("Q")),
        key_heads_(attention_.Dims("K")[2]) {
    packed_[2] += 2 * key_heads_;
    for (const Projection& part : found.parts)
      sections_.push_back(MatmulShape::Of(editor.View(*part.matmul)).n);
  }

  int64_t tokens() const { return gemm_.m; }
  int64_t columns() const { return packed_[2] * packed_[3]; }

  void Run() && {
    const Projection& first = found_.first();
    Builder& builder = editor_.Before(*found_.attention);
    ValueId x = builder.Emit("matmul_v2",
                             {{"X", Reshaped(builder, first.matmul->inputs[0][0], gemm_.x)},
                              {"Y", Weights(builder, found_.Gather(&Projection::matmul, 1))}},
                             {{"trans_y", gemm_.transpose_y}});
    if (first.bias != nullptr) {
      const ValueId bias = builder.Emit("concat", {{"X", found_.Gather(&Projection::bias, 1)}});
      x = builder.Emit("elementwise_add", {{"X", x}, {"Y", bias}});
    }
    x = Rotated(builder, Reshaped(builder, x, packed_), first.rotation);
    const Values results = AddPacked(builder, attention_, x, {});
    editor_.Replace(attention_.Operand("Out"), results[0]);
    editor_.Replace(attention_.Operand("LogSumExp"), results[1]);
    if (found_.gradient != nullptr) Backward(x);
  }

 private:
  int64_t weight_axis() const { return gemm_.transpose_y ? 0 : 1; }

  // The backward pass shares the forward pass's copy, unless it has gathered the weights again.
  ValueId Weights(Builder& builder, const Values& parts) {
    const auto [entry, is_new] = weights_.try_emplace(parts);
    if (is_new) entry->second = builder.Emit("concat", {{"X", parts}}, {{"axis", weight_axis()}});
    return entry->second;
  }

  ValueId Rotated(Builder& builder, ValueId x, const Op* rotation) const {
    if (rotation == nullptr) return x;
    return builder.Emit(
        "rotary_embedding", {{"X", x}, {"Cos", rotation->inputs[1]}, {"Sin", rotation->inputs[2]}},
        {{"inverse", rotation->attributes.at("inverse")}, {"fixed_heads", key_heads_}});
  }

  Values AddPacked(Builder& builder, const OpView& op, ValueId packed,
                   const Strings& outputs) const {
    Arguments inputs = {{"Q", packed}};
    for (const Slot& slot : std::span(op.def().inputs).subspan(3))
      inputs.emplace_back(slot.name, op.Operands(slot.name));
    Attributes attributes = op.attributes();
    attributes["packed_key_heads"] = key_heads_;
    return Flatten(builder.Add(op.def().name, inputs, attributes, outputs).op().outputs);
  }

  void Backward(ValueId packed) {
    const Projection& first = found_.first();
    const OpView op = editor_.View(*found_.gradient);
    Builder& builder = editor_.Before(*found_.gradient);
    const bool has_scores = op.Has("Scores@GRAD");
    const Values results =
        AddPacked(builder, op, packed, has_scores ? Strings{"Scores@GRAD"} : Strings());
    if (has_scores) editor_.Replace(op.Operand("Scores@GRAD"), results[1]);
    const ValueId dy = Reshaped(builder, Rotated(builder, results[0], first.rotation_gradient),
                                {tokens(), columns()});

    if (first.bias_gradient != nullptr) {
      editor_.Before(found_.Earliest(&Projection::bias_gradient));
      Unpack(builder, builder.Emit("reduce_sum", {{"X", dy}}, {{"dim", Ints{0}}}),
             found_.Gather(&Projection::bias_gradient, kResult), 0);
    }
    if (first.weight_gradient != nullptr) {
      const Op& matmul = found_.Earliest(&Projection::weight_gradient);
      Values operands = Flatten(matmul.inputs);
      operands[weight_axis()] = dy;
      Unpack(builder,
             editor_.Before(matmul).Emit("matmul_v2", {{"X", operands[0]}, {"Y", operands[1]}},
                                         matmul.attributes),
             found_.Gather(&Projection::weight_gradient, kResult), weight_axis());
    }
    if (first.input_sum != nullptr) InputGradient(dy);
  }

  void InputGradient(ValueId dy) {
    const Op& sum = *found_.first().input_sum;
    Builder& builder = editor_.Before(sum);
    const ValueId dx = builder.Emit(
        "matmul_v2",
        {{"X", dy}, {"Y", Weights(builder, found_.Gather(&Projection::input_gradient, 1))}},
        {{"trans_y", !gemm_.transpose_y}});
    Values terms = sum.inputs[0];
    for (const Projection& part : found_.parts) std::erase(terms, part.input_term);
    terms.push_back(Reshaped(builder, dx, editor_.Dims(sum.outputs[0][0])));
    editor_.Replace(sum.outputs[0][0],
                    terms.size() == 1 ? terms[0] : builder.Emit("sum", {{"X", terms}}));
  }

  // Splits a parameter's gradient only after the cast and the sum over micro-batches that follow,
  // which the matmul can then still take over.
  void Unpack(Builder& builder, ValueId packed, Values parts, int64_t axis) {
    for (;;) {
      const Op* const next = editor_.SoleUser(parts[0]);
      const auto goes_on_alike = [&](ValueId part) {
        const Op* const op = editor_.SoleUser(part);
        return op != nullptr && op->def == next->def && op->role == Role::kBackward &&
               op->stage == next->stage && (IsPlainView(op) || op->attributes == next->attributes);
      };
      if (next == nullptr || !(next->def->view || next->Is(Trait::kCast)) ||
          !std::ranges::all_of(parts, goes_on_alike))
        break;
      if (!IsPlainView(next))
        packed = builder.Emit(next->def->name, {{"X", packed}}, next->attributes);
      for (ValueId& part : parts) part = editor_.SoleUser(part)->outputs[0][0];
    }
    const Values pieces =
        builder.Add("split", {{"X", packed}}, {{"axis", axis}, {"sections", sections_}})
            .Operands("Out");
    for (size_t i = 0; i < parts.size(); ++i)
      editor_.Replace(parts[i], Reshaped(builder, pieces[i], editor_.Dims(parts[i])));
  }

  Editor& editor_;
  const Projections& found_;
  OpView attention_;
  MatmulShape gemm_;
  // [batch, positions, the heads of all three, width]
  Shape packed_;
  int64_t key_heads_;
  Ints sections_;
  std::map<Values, ValueId> weights_;
};

}  // namespace

void PackProjections(Program& program, const OpRegistry& registry, const FusionOptions& options) {
  // Packing copies the weights and their gradients, and saves eight passes over the input. That
  // moves fewer bytes from about one token per column on.
  const auto pays = [&](const Op& op) {
    const OpView view(program, op);
    if (!op.Is(Trait::kAttention) || view.Has("Out@GRAD") || !view.Has("K")) return false;
    const Shape& q = view.Dims("Q");
    return q[1] == view.Dims("K")[1] &&
           q[0] * q[1] >= options.tokens_per_packed_column * (q[2] + 2 * view.Dims("K")[2]) * q[3];
  };
  if (!std::ranges::any_of(program.ops, pays) || SavesMemory(program)) return;
  Editor editor(program, registry, KeptValues(program, options));
  std::set<const Op*> sums;
  for (const Op& op : program.ops) {
    if (!pays(op)) continue;
    const std::optional<Projections> found = ProjectionMatcher(editor, op).Run();
    // A sum can be replaced only once.
    if (found &&
        (found->first().input_sum == nullptr || sums.insert(found->first().input_sum).second))
      ProjectionPacker(editor, *found).Run();
  }
  editor.Finish();
}

}  // namespace shakedown
