#include "tuner/trial/synthetic_ranges.h"

#include <algorithm>

#include "graph/op_view.h"

namespace shakedown {
namespace {

// For each value, the tightest bound that an op puts on it as an index; 0 where none does. A bound
// also reaches back to the integers that the indices were computed from.
std::vector<int64_t> IndexLimits(const Program& program) {
  std::vector<const Op*> ops;
  ForEachOp(program.ops, [&](const Op& op) { ops.push_back(&op); });
  std::vector<int64_t> limits(program.values.size());
  const auto tighten = [](int64_t& bound, int64_t limit) {
    if (limit > 0 && (bound == 0 || limit < bound)) bound = limit;
  };
  std::ranges::reverse(ops);
  for (const Op* op : ops) {
    int64_t downstream = 0;
    for (const ValueId output : Flatten(op->outputs)) tighten(downstream, limits[output]);
    for (size_t slot = 0; slot < op->inputs.size(); ++slot) {
      const Slot& input = op->def->inputs[slot];
      for (const ValueId value : op->inputs[slot]) {
        if (input.index_limit) tighten(limits[value], input.index_limit({program, *op}));
        if (!input.shape_only && !IsFloat(program.type(value).dtype))
          tighten(limits[value], downstream);
      }
    }
  }
  return limits;
}

}  // namespace

void SettleSyntheticRanges(const Program& program, std::vector<FieldSpec>& fields) {
  const std::vector<int64_t> limits = IndexLimits(program);
  for (const ValueId feed : program.feeds) {
    const auto field = std::ranges::find(fields, program.name(feed), &FieldSpec::name);
    if (field == fields.end() || field->source != SourceKind::kSynthetic || field->high != 0 ||
        field->low != 0)
      continue;
    // An integer that indexes nothing is most likely a mask.
    field->high =
        IsFloat(field->type.dtype) ? 1 : static_cast<double>(limits[feed] > 0 ? limits[feed] : 2);
  }
}

}  // namespace shakedown
