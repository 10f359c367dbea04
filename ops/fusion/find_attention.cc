#include <algorithm>

#include "graph/passes/pattern.h"
#include "ops/common/broadcast.h"
#include "ops/fusion/attention_matcher.h"
#include "ops/fusion/canonicalize.h"
#include "ops/fusion/matching.h"
#include "ops/shape/transpose.h"

namespace shakedown {
namespace {

// From [batch, heads, positions, width], or the same without heads, to the fused op's order.
ValueId HeadsAfterPositions(Builder& builder, ValueId value, bool by_rows = true) {
  if (builder.TypeOf(value).rank() == 4)
    return Transposed(builder, value, by_rows ? Ints{0, 2, 1, 3} : Ints{0, 3, 1, 2});
  if (!by_rows) value = Transposed(builder, value, {0, 2, 1});
  const Shape shape = builder.TypeOf(value).shape;
  return Reshaped(builder, value, {shape[0], shape[1], 1, shape[2]});
}

// The reverse, which replaces `old`.
void ReplaceInOldOrder(Editor& editor, Builder& builder, ValueId old, ValueId value,
                       bool by_rows = true) {
  if (editor.Dims(old).size() == 4) {
    value = Transposed(builder, value, by_rows ? Ints{0, 2, 1, 3} : Ints{0, 2, 3, 1});
  } else {
    const Shape shape = builder.TypeOf(value).shape;
    value = Reshaped(builder, value, {shape[0], shape[1], shape[3]});
    if (!by_rows) value = Transposed(builder, value, {0, 2, 1});
  }
  editor.Replace(old, value);
}

// The heads [batch, key heads, positions, width] that transformers' repeat_kv made `value` from, or
// kNoValue.
ValueId BeforeRepeating(const Editor& editor, ValueId value) {
  ValueId repeated = kNoValue;
  ValueId source = kNoValue;
  const Pattern pattern = Pattern::ResultOf(Trait::kBroadcast)
                              .WithInput("X", Pattern::AnyValue().BindTo(source))
                              .BindTo(repeated)
                              .ThroughViews();
  const Shape& all = editor.Dims(value);
  if (all.size() != 4 || !pattern.Match(editor.chains(), value) ||
      BaseOf(editor, value) != repeated || editor.IsKept(repeated))
    return kNoValue;
  const Shape& from = editor.Dims(source);
  if (from.size() != 5 || from != Shape{all[0], from[1], 1, all[2], all[3]} ||
      editor.Dims(repeated) != Shape{all[0], from[1], all[1] / from[1], all[2], all[3]})
    return kNoValue;
  const ValueId heads = BaseOf(editor, source);
  return editor.Dims(heads) == Shape{all[0], from[1], all[2], all[3]} ? heads : kNoValue;
}

void ShareGroupedHeads(const Editor& editor, WrittenOutAttention& form) {
  ValueId keys = form.k;
  if (!form.keys_by_rows) {
    const Op* const swap = editor.Behind(keys);
    if (swap == nullptr || !swap->Is(Trait::kTranspose) ||
        Permutation(editor.View(*swap)) != Ints{0, 1, 3, 2})
      return;
    keys = swap->inputs[0][0];
  }
  const ValueId k = BeforeRepeating(editor, keys);
  const ValueId v = BeforeRepeating(editor, form.v);
  if (k == kNoValue || v == kNoValue || editor.Dims(k) != editor.Dims(v)) return;
  form.k = k;
  form.v = v;
  form.keys_by_rows = true;
}

// None, or their sum in the fused op's type and rank.
Values JoinedMask(Builder& builder, const Values& masks, size_t rank) {
  Values total;
  for (const ValueId mask : masks) {
    Shape shape = PadShape(builder.TypeOf(mask).shape, static_cast<int>(rank));
    if (rank == 3) shape.insert(shape.begin() + 1, 1);
    const ValueId own = Reshaped(builder, CastTo(builder, mask, DType::kFloat32), shape);
    total = {total.empty() ? own : builder.Emit("elementwise_add", {{"X", total}, {"Y", own}})};
  }
  return total;
}

// cuDNN may draw the mask only if the fused ops are all that need it. A recomputed copy of the
// dropout, or a backward pass that stays written out, draws the portable one.
bool NeedsPortableMask(const Program& program, const WrittenOutAttention& form) {
  return std::ranges::any_of(program.ops, [&](const Op& op) {
    if (op.role == Role::kBackward && !form.backward) return true;
    return &op != form.dropout && IsOneOf(&op, {"dropout"}) &&
           op.attributes.at("random_id") == form.dropout->attributes.at("random_id");
  });
}

void ReplaceAttention(Editor& editor, const WrittenOutAttention& form) {
  Attributes attributes = {
      {"causal", form.causal}, {"scale", form.scale}, {"softcap", form.softcap}};
  if (form.dropout != nullptr) {
    for (const char* name : {"dropout_prob", "random_id", "split_ring"})
      attributes[name] = form.dropout->attributes.at(name);
    attributes["portable_dropout"] = NeedsPortableMask(editor.program(), form);
  }
  Builder& builder = editor.Before(*form.last);
  Arguments inputs = {{"Q", HeadsAfterPositions(builder, form.q)},
                      {"K", HeadsAfterPositions(builder, form.k, form.keys_by_rows)},
                      {"V", HeadsAfterPositions(builder, form.v)},
                      {"Mask", JoinedMask(builder, form.masks, editor.Dims(form.q).size())}};
  const Op fused = builder.Add("scaled_dot_product_attention", inputs, attributes).op();
  ReplaceInOldOrder(editor, builder, form.last->outputs[0][0], fused.outputs[0][0]);
  if (!form.backward) return;

  editor.Before(*form.backward->first);
  inputs.insert(inputs.end(), {{"Out", fused.outputs[0]},
                               {"LogSumExp", fused.outputs[1]},
                               {"Out@GRAD", HeadsAfterPositions(builder, form.backward->dout)}});
  const Values gradients = Flatten(
      builder.Add("scaled_dot_product_attention_grad", inputs, fused.attributes).op().outputs);
  ReplaceInOldOrder(editor, builder, form.backward->dq, gradients[0]);
  ReplaceInOldOrder(editor, builder, form.backward->dk, gradients[1], form.keys_by_rows);
  ReplaceInOldOrder(editor, builder, form.backward->dv, gradients[2]);
}

}  // namespace

void FindGroupedHeads(Editor& editor) {
  for (const Op& op : editor.program().ops) {
    const OpView attention = editor.View(op);
    if (!IsOneOf(&op, {"scaled_dot_product_attention"}) || !attention.Has("K")) continue;
    const auto unrepeated = [&](const char* slot) {
      const Op* const swap = editor.Behind(attention.Operand(slot));
      return IsOneOf(swap, {"transpose2"}) && Permutation(editor.View(*swap)) == Ints{0, 2, 1, 3}
                 ? BeforeRepeating(editor, swap->inputs[0][0])
                 : kNoValue;
    };
    const ValueId k = unrepeated("K");
    const ValueId v = unrepeated("V");
    if (k == kNoValue || v == kNoValue || editor.Dims(k) != editor.Dims(v)) continue;
    Builder& builder = editor.Before(op);
    Arguments inputs = {{"K", HeadsAfterPositions(builder, k)},
                        {"V", HeadsAfterPositions(builder, v)}};
    for (const char* slot : {"Q", "Mask", "FirstQuery", "EndQuery"})
      inputs.emplace_back(slot, attention.Operands(slot));
    editor.Replace(attention.Operand("Out"), builder.Emit(op.def->name, inputs, op.attributes));
  }
}

void FindAttention(Editor& editor) {
  TriangleFinder triangles(editor);
  for (const Op& op : editor.program().ops) {
    if (!IsOneOf(&op, {"softmax"})) continue;
    std::optional<WrittenOutAttention> form = MatchAttention(editor, triangles, op);
    if (!form) continue;
    if (!form->backward) ShareGroupedHeads(editor, *form);
    ReplaceAttention(editor, *form);
  }
}

}  // namespace shakedown
