#include <algorithm>
#include <map>

#include "ops/common/broadcast.h"
#include "ops/fusion/fusion.h"
#include "ops/fusion/matching.h"
#include "ops/reduce/reduce.h"
#include "ops/shape/transpose.h"

namespace shakedown {
namespace {

// Where each dimension of NCHW is in NHWC. It is also the permutation from NHWC to NCHW.
constexpr std::array<int64_t, 4> kPlaceInNhwc = {0, 3, 1, 2};

bool IsConvolution(const Op& op) {
  return IsOneOf(&op, {"conv2d", "conv2d_grad", "conv2d_transpose"});
}

// The attribute that says that the op's images are NCHW; null if there is none.
const char* NchwAttribute(const OpView& op) {
  for (const char* name : {"data_format", "data_layout"}) {
    if (op.attributes().contains(name) &&
        (op.String(name) == "NCHW" || op.String(name) == "AnyLayout"))
      return name;
  }
  return nullptr;
}

ValueId ChangeLayout(Builder& builder, ValueId value, const Ints& permutation) {
  const Shape shape = builder.TypeOf(value).shape;
  Ints longer_than_one = permutation;
  std::erase_if(longer_than_one, [&](int64_t dim) { return shape[dim] == 1; });
  return std::ranges::is_sorted(longer_than_one)
             ? Reshaped(builder, value, Permuted(shape, permutation))
             : Transposed(builder, value, permutation);
}

// Repeats ops on NHWC copies of their images, and replaces each old result by a transpose of the
// new one. The editor then removes the transposes that no remaining op reads.
class LayoutRewriter {
 public:
  explicit LayoutRewriter(Editor& editor) : editor_(editor) {}

  void Run() {
    for (const Op& op : editor_.program().ops) {
      const OpView view = editor_.View(op);
      const auto is_nhwc = [&](ValueId value) { return results_.contains(value); };
      if (!IsConvolution(op) && std::ranges::none_of(Flatten(op.inputs), is_nhwc)) continue;
      if (const char* const attribute = NchwAttribute(view)) {
        if (!op.Is(Trait::kDataMovement)) Repeat(view, {{attribute, "NHWC"}});
      } else if (op.Is(Trait::kReduction)) {
        RepeatReduction(view);
      } else if (IsOneOf(&op, {"concat", "split"})) {
        Repeat(view, {{"axis", kPlaceInNhwc.at(NormalizeAxis(view.Int("axis"), 4))}});
      } else if (IsOneOf(&op, {"expand_as_v2"}) && view.Rank("X") == 4 && view.Rank("Out") == 4) {
        Repeat(view, {{"target_shape", Permuted(view.Dims("Out"), {0, 2, 3, 1})}});
      } else if (IsOneOf(&op, {"assign"}) || IsPointwise(view)) {
        Repeat(view, {});
      }
    }
  }

 private:
  // Random numbers follow the order of the elements, so the ops that draw them keep it.
  static bool IsPointwise(const OpView& op) {
    return op.Is(Trait::kElementwise) && !op.def().random && !op.Has("Mask") &&
           op.program().type(op.op().outputs[0][0]).rank() == 4;
  }

  bool IsImage(const Slot& slot, ValueId value) const {
    return editor_.Dims(value).size() == 4 && !slot.name.starts_with("Filter");
  }

  ValueId Nhwc(Builder& builder, const Op& user, ValueId value) {
    if (const auto found = results_.find(value); found != results_.end()) return found->second;
    const auto [entry, is_new] = copies_.try_emplace({value, user.stage});
    if (is_new) entry->second = ChangeLayout(builder, value, {0, 2, 3, 1});
    return entry->second;
  }

  void Repeat(const OpView& op, Attributes changes) {
    Builder& builder = editor_.Before(op.op());
    const bool has_axis = op.Is(Trait::kElementwise) && op.attributes().contains("axis");
    if (has_axis) changes["axis"] = -1;
    Arguments inputs;
    for (const Slot& slot : op.def().inputs) {
      Values values = op.Operands(slot.name);
      for (ValueId& value : values) {
        const Shape& shape = editor_.Dims(value);
        if (IsImage(slot, value)) {
          value = Nhwc(builder, op.op(), value);
        } else if (op.Is(Trait::kElementwise) && Elements(shape) > 1) {
          const Shape padded = PadShape(shape, 4, has_axis ? op.Int("axis") : -1);
          value = ChangeLayout(builder, Reshaped(builder, value, padded), {0, 2, 3, 1});
        }
      }
      inputs.emplace_back(slot.name, values);
    }
    const std::vector<Values> outputs = Add(builder, op, inputs, changes);
    for (size_t slot = 0; slot < outputs.size(); ++slot) {
      for (size_t i = 0; i < outputs[slot].size(); ++i) {
        const ValueId old = op.op().outputs[slot][i];
        ValueId result = outputs[slot][i];
        if (IsImage(op.def().outputs[slot], old)) {
          results_[old] = result;
          // Replace gives the value that it gets to `old`, so that must not be `result` itself.
          result = ChangeLayout(builder, result, {kPlaceInNhwc.begin(), kPlaceInNhwc.end()});
          if (result == results_[old]) result = builder.Emit("assign", {{"X", result}});
        }
        editor_.Replace(old, result);
      }
    }
  }

  // Only where the dimensions that remain keep their order.
  void RepeatReduction(const OpView& op) {
    const std::vector<bool> reduced = ReducedDimensions(op, 4);
    if (!reduced[1] && !(reduced[2] && reduced[3])) return;
    Attributes changes;
    Ints dims;
    for (size_t dim = 0; dim < 4; ++dim) {
      if (reduced[dim]) dims.push_back(kPlaceInNhwc.at(dim));
    }
    if (op.attributes().contains("dim")) changes["dim"] = dims;
    Builder& builder = editor_.Before(op.op());
    const ValueId result = Add(builder, op, {{"X", results_.at(op.Operand("X"))}}, changes)[0][0];
    editor_.Replace(op.Operand("Out"), Reshaped(builder, result, op.Dims("Out")));
  }

  static std::vector<Values> Add(Builder& builder, const OpView& op, const Arguments& inputs,
                                 Attributes changes) {
    changes.insert(op.attributes().begin(), op.attributes().end());
    Strings outputs;
    for (const Slot& slot : op.def().outputs) {
      if (slot.optional && op.Has(slot.name)) outputs.push_back(slot.name);
    }
    return builder.Add(op.def().name, inputs, changes, outputs).op().outputs;
  }

  Editor& editor_;
  // The NHWC forms of the repeated ops' results, and by stage those of other values.
  std::map<ValueId, ValueId> results_;
  std::map<std::pair<ValueId, int>, ValueId> copies_;
};

template <typename Predicate>
double BytesMovedBy(const Program& program, const Predicate& counts) {
  double bytes = 0;
  for (const Op& op : program.ops) bytes += counts(op) ? CostOf({program, op}).bytes : 0;
  return bytes;
}

}  // namespace

void UseChannelsLast(Program& program, const OpRegistry& registry, const FusionOptions& options) {
  if (std::ranges::none_of(program.ops, IsConvolution)) return;
  Program changed = program;
  Editor editor(changed, registry, KeptValues(changed, options));
  LayoutRewriter(editor).Run();
  editor.Finish();
  const auto transposes = [](const Op& op) { return op.Is(Trait::kTranspose); };
  const double added = BytesMovedBy(changed, transposes) - BytesMovedBy(program, transposes);
  if (2 * added < BytesMovedBy(program, IsConvolution)) program = std::move(changed);
}

}  // namespace shakedown
