// Imports the gradient ops of a saved backward pass. One that has a kernel of ours comes in as it
// is, and most others become the ops of their forward op's gradient rule. The gradient op of a
// lowered op, and any of PIR, is matched with its forward op, and differentiates the ops that this
// became.

#include <algorithm>

#include "graph/backward.h"
#include "graph/gradient_builder.h"
#include "tuner/import/paddle/importer.h"

namespace shakedown {
namespace {

std::string_view DifferentiatedSlot(std::string_view slot) {
  Require(slot.ends_with(kGradSuffix), "a gradient op has no output {}", slot);
  // meshgrid_grad has its own name for `Out`.
  if (slot == "outputs@GRAD") return "Out";
  return slot.substr(0, slot.size() - kGradSuffix.size());
}

const Strings* NamesIn(const OpDesc& op, std::string_view slot) {
  for (const OpDesc::Slots* const slots : {&op.inputs, &op.outputs}) {
    if (const auto found = slots->find(slot); found != slots->end()) return &found->second;
  }
  return nullptr;
}

}  // namespace

void ProgramImporter::ExpandGradient(const OpDesc& op, const OpDef& forward) {
  Attributes attributes = CompleteAttributes(forward, AttributesThatMatter(op, forward));
  GradientBuilder::Slots known;
  for (const auto& [slot, names] : op.inputs) {
    for (const std::string& name : names) {
      const ValueId value = known[slot].emplace_back(name.empty() ? kNoValue : Read(name));
      Require(value == kNoValue || slot == "XShape" || builder_.TypeOf(value).elements() > 0,
              "input {} holds no data", slot);
    }
  }
  for (const Slot& slot : forward.inputs) {
    const auto tensors = known.find(slot.name);
    if (slot.attribute.empty() || tensors == known.end()) continue;
    std::erase(tensors->second, kNoValue);
    for (ValueId& value : tensors->second) value = state_.known.AsConstant(value);
    builder_.Fold(slot, tensors->second, attributes);
  }
  GradientBuilder::Wanted wanted;
  for (const auto& [slot, names] : op.outputs) {
    for (const std::string& name : names) {
      wanted[std::string(DifferentiatedSlot(slot))].push_back(!name.empty());
    }
  }
  for (const auto& [slot, gradients] :
       GradientBuilder(builder_, forward, attributes, known, wanted).Run()) {
    WriteAll(GradName(slot), op.outputs.at(GradName(slot)), gradients);
  }
}

void ProgramImporter::Remember(const OpDesc& saved, const OpDesc& op, SlotValues values,
                               size_t first_op) {
  const auto records = records_.find(op.type);
  if (records == records_.end() || !positions_.contains(&saved)) return;
  const std::span ops = std::span(builder_.open_block()).subspan(first_op);
  const ForwardRecord& record = records->second.emplace_back(
      ForwardRecord{&saved, op.attributes, std::move(values), {ops.begin(), ops.end()}});
  for (const auto& [slot, tensors] : record.values) {
    for (const ValueId value : tensors) records_by_value_[value].push_back(&record);
  }
}

// Whether `op` can be the gradient of the recorded op: the tensors and the attributes that both
// have agree. Where two forward ops pass, either gives the same gradient.
bool ProgramImporter::Continues(const OpDesc& op, const ForwardRecord& record, bool by_value) {
  if (record.desc->type != ForwardTypeOf(op)) return false;
  const bool shares_tensor = std::ranges::any_of(
      op.inputs, [&](const auto& input) { return record.values.contains(input.first); });
  const auto lengths_of = [&](ValueId value) {
    Values lengths;
    for (const Expr& length : state_.bounds.LengthsOf(ExprOf(value))) {
      if (length) lengths.push_back(length.id());
    }
    return lengths;
  };
  for (const auto& [slot, names] : op.inputs) {
    const bool is_gradient = slot.ends_with(kGradSuffix);
    const auto tensors = record.values.find(is_gradient ? DifferentiatedSlot(slot) : slot);
    if (tensors == record.values.end() || (!by_value && !is_gradient)) {
      const Strings* const own = is_gradient ? nullptr : NamesIn(*record.desc, slot);
      if (own != nullptr && *own != names) return false;
      continue;
    }
    if (tensors->second.size() != names.size()) return false;
    for (size_t i = 0; i < names.size(); ++i) {
      if (names[i].empty()) continue;
      const ValueId own = tensors->second[i];
      const Variable& given = Lookup(names[i]);
      if (!is_gradient) {
        if (own != (given.value == kNoValue ? given.initial : given.value)) return false;
        continue;
      }
      const TensorType result = builder_.TypeOf(own);
      TensorType gradient = builder_.TypeOf(Read(names[i]));
      if (!by_value && IsFloat(result.dtype)) gradient.dtype = result.dtype;
      if (!result.Holds(gradient) ||
          (by_value && !shares_tensor && lengths_of(own) != lengths_of(Read(names[i]))))
        return false;
    }
  }
  return std::ranges::all_of(op.attributes, [&](const auto& attribute) {
    const auto own = record.attributes.find(attribute.first);
    return own == record.attributes.end() || attribute.first.starts_with("op_") ||
           attribute.first == "reduce_all" || Convert(attribute.second, own->second) == own->second;
  });
}

const ProgramImporter::ForwardRecord* ProgramImporter::RecordFor(const OpDesc& op) {
  const std::deque<ForwardRecord>& all = records_.at(ForwardTypeOf(op));
  if (all.empty()) return nullptr;
  for (const auto& [slot, names] : op.inputs) {
    if (slot.ends_with(kGradSuffix) || names.front().empty()) continue;
    const Variable& given = Lookup(names.front());
    for (const ForwardRecord* const record :
         records_by_value_[given.value == kNoValue ? given.initial : given.value]) {
      if (Continues(op, *record, true)) return record;
    }
  }
  // It shares no tensor with its forward op, or that has been written again since.
  for (const bool by_value : {true, false}) {
    for (auto record = all.rbegin(); record != all.rend(); ++record) {
      if (Continues(op, *record, by_value)) return &*record;
    }
  }
  return nullptr;
}

void ProgramImporter::ImportGradient(const OpDesc& op) {
  const ForwardRecord* const record = RecordFor(op);
  if (record == nullptr) {
    const OpDef* const forward =
        desc_.is_pir ? nullptr : builder_.registry().Find(ForwardTypeOf(op));
    if (!desc_.is_pir &&
        (builder_.registry().Find(op.type) != nullptr || FindImportRule(op.type) != nullptr))
      return ImportForward(op, op);
    if (forward != nullptr) return ExpandGradient(op, *forward);
    Fail(ErrorType::kUnimplemented, "op {} belongs to no forward op of this program", op.type);
  }
  std::vector<std::pair<ValueId, ValueId>> seeds;
  for (const auto& [slot, names] : op.inputs) {
    if (!slot.ends_with(kGradSuffix)) continue;
    const auto results = record->values.find(DifferentiatedSlot(slot));
    if (results == record->values.end())
      Fail(ErrorType::kUnimplemented, "op {}: input {} is not supported", op.type, slot);
    for (size_t i = 0; i < names.size(); ++i) {
      if (names[i].empty()) continue;
      const Expr result = ExprOf(results->second[i]);
      Expr seed = Cast(Reshape(ExprOf(Read(names[i])), result.shape()), result.dtype());
      if (BoundedShapes& bounds = state_.bounds; bounds.IsBounded(result.id()))
        seed = bounds.Masked(bounds.WithLengths(seed, bounds.LengthsOf(result)), 0);
      seeds.emplace_back(result.id(), seed.id());
    }
  }
  Values sources;
  Strings targets;
  for (const auto& [slot, names] : op.outputs) {
    const auto inputs = record->values.find(DifferentiatedSlot(slot));
    Require(inputs != record->values.end() && inputs->second.size() == names.size(),
            "op {} has no output {}", op.type, slot);
    for (size_t i = 0; i < names.size(); ++i) {
      if (names[i].empty()) continue;
      sources.push_back(inputs->second[i]);
      targets.push_back(names[i]);
    }
  }
  const Values gradients = AppendVectorJacobianProduct(builder_, record->ops, seeds, sources);
  for (size_t i = 0; i < sources.size(); ++i) {
    // The file adds up the gradients of an input that is given twice, and the first has them all.
    const bool repeats = std::ranges::count(std::span(sources).first(i), sources[i]) > 0;
    const Expr source = ExprOf(sources[i]);
    const Expr gradient =
        repeats || gradients[i] == kNoValue ? FullLike(source, 0) : ExprOf(gradients[i]);
    Write(Lookup(targets[i]),
          state_.bounds.WithLengths(gradient, state_.bounds.LengthsOf(source)).id());
  }
}

}  // namespace shakedown
