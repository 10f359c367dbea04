#include "tuner/import/torch/attention_masks.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "graph/passes/editor.h"
#include "graph/passes/simplify.h"
#include "graph/passes/subprogram.h"
#include "ops/common/broadcast.h"
#include "ops/fusion/matching.h"
#include "ops/registries.h"
#include "tuner/import/expr/expr_shapes.h"

namespace shakedown::aten {
namespace {

// A query sees a key only if the key's position less its own lies in [lowest, highest].
struct Band {
  double lowest = -INFINITY;
  double highest = INFINITY;

  Band operator&(const Band& other) const {
    return {std::max(lowest, other.lowest), std::min(highest, other.highest)};
  }
};

// by_query * query + by_key * key + offset
struct PositionSum {
  double by_query = 0;
  double by_key = 0;
  double offset = 0;

  PositionSum Plus(const PositionSum& other, double times) const {
    return {by_query + times * other.by_query, by_key + times * other.by_key,
            offset + times * other.offset};
  }
};

// A mask as the conditions that must all hold for a key to be seen.
struct MaskParts {
  Band band;
  // Each varies only along the batch and the keys.
  Values by_key;
  // The number of each position's document, [batch, 1, 1, keys], which never falls.
  ValueId documents = kNoValue;
  Values others;
  // What is added to the score of a key that is not seen.
  double hidden = 0;
};

class MaskAnalysis {
 public:
  MaskAnalysis(const Editor& editor, const KernelRegistry& kernels, int64_t queries, int64_t keys)
      : editor_(editor), kernels_(kernels), queries_(queries), keys_(keys) {}

  std::optional<MaskParts> Of(ValueId mask) {
    const Op* const where = ProducerOf(mask);
    if (!IsOneOf(where, {"where"})) return std::nullopt;
    const std::optional<double> seen = UniformNumber(where->inputs[1][0]);
    const std::optional<double> hidden = UniformNumber(where->inputs[2][0]);
    if (seen != 0 || !hidden || !(*hidden <= -1e4)) return std::nullopt;
    MaskParts parts{.hidden = *hidden};
    AddCondition(where->inputs[0][0], parts, 0);
    return parts;
  }

 private:
  static constexpr int kMostDepth = 16;

  Shape Dims4(ValueId value) const {
    return PadShape(editor_.Dims(value), std::max(4, editor_.program().type(value).rank()));
  }

  // The value behind the ops that only broadcast it.
  ValueId Unbroadcast(ValueId value) const {
    for (const Op* op = editor_.Behind(value); op != nullptr; op = editor_.Behind(value)) {
      if (!op->Is(Trait::kBroadcast) &&
          !(IsPlainView(op) && Dims4(op->inputs[0][0]) == Dims4(value)))
        break;
      value = op->inputs[0][0];
    }
    return value;
  }
  const Op* ProducerOf(ValueId value) const { return editor_.Behind(Unbroadcast(value)); }
  std::optional<HostTensor> Known(ValueId value) const {
    return Evaluate(editor_.program(), value, kernels_);
  }

  std::optional<double> UniformNumber(ValueId value) const {
    value = Unbroadcast(value);
    if (const std::optional<double> fill = FillOf(editor_, value)) return fill;
    const std::optional<HostTensor> known =
        Elements(editor_.Dims(value)) == 1 ? Known(value) : std::nullopt;
    return known ? std::optional(known->At(0)) : std::nullopt;
  }

  void AddCondition(ValueId value, MaskParts& parts, int depth) {
    value = Unbroadcast(value);
    const Op* const op = editor_.Behind(value);
    const Shape shape = Dims4(value);
    if (IsOneOf(op, {"logical_and"}) && depth < kMostDepth && visited_.size() < 256) {
      for (const ValueId input : Flatten(op->inputs)) {
        if (visited_.insert(input).second) AddCondition(input, parts, depth + 1);
      }
    } else if (const std::optional<Band> band = BandOf(value)) {
      parts.band = parts.band & *band;
    } else if (shape[1] == 1 && shape[2] == 1 && shape[3] == keys_) {
      parts.by_key.push_back(value);
    } else if (const ValueId documents = DocumentsOf(op);
               documents != kNoValue && parts.documents == kNoValue) {
      parts.documents = documents;
    } else {
      parts.others.push_back(value);
    }
  }

  // For an integer tensor that is such a sum in every sample.
  std::optional<PositionSum> SumOf(ValueId value, int depth = 0) const {
    value = Unbroadcast(value);
    const Shape shape = Dims4(value);
    if (IsFloat(editor_.program().type(value).dtype) || depth > 4) return std::nullopt;
    if (shape[2] == 1 || shape[3] == 1) {
      const std::optional<HostTensor> known = Known(value);
      if (!known) return std::nullopt;
      const int64_t length = shape[2] * shape[3];
      const double step = length > 1 ? known->At(1) - known->At(0) : 0;
      for (int64_t i = 0; i < known->type.elements(); ++i) {
        if (known->At(i) != known->At(0) + step * static_cast<double>(i % length))
          return std::nullopt;
      }
      return PositionSum{shape[2] > 1 ? step : 0, shape[3] > 1 ? step : 0, known->At(0)};
    }
    const Op* const op = editor_.Behind(value);
    if (!IsOneOf(op, {"elementwise_add", "elementwise_sub"})) return std::nullopt;
    const std::optional<PositionSum> x = SumOf(op->inputs[0][0], depth + 1);
    const std::optional<PositionSum> y = SumOf(op->inputs[1][0], depth + 1);
    if (!x || !y) return std::nullopt;
    return x->Plus(*y, IsOneOf(op, {"elementwise_add"}) ? 1 : -1);
  }

  // Where the sum is at most `bound`.
  static std::optional<Band> WhereAtMost(const PositionSum& sum, double bound) {
    if (sum.by_key != -sum.by_query) return std::nullopt;
    if (sum.by_key == 0) return sum.offset <= bound ? std::optional(Band()) : std::nullopt;
    const double distance = (bound - sum.offset) / sum.by_key;
    return sum.by_key > 0 ? Band{.highest = std::floor(distance)}
                          : Band{.lowest = std::ceil(distance)};
  }

  std::optional<Band> BandOfComparison(const Op& op) const {
    ValueId smaller = op.inputs[0][0];
    ValueId larger = op.inputs[1][0];
    if (IsOneOf(&op, {"greater_than", "greater_equal"})) std::swap(smaller, larger);
    const double bound = IsOneOf(&op, {"less_than", "greater_than"}) ? -1 : 0;
    // The absolute value of an integer is max(x, -x).
    const Op* const absolute = ProducerOf(smaller);
    const Op* const negation =
        IsOneOf(absolute, {"elementwise_max"}) ? editor_.Behind(absolute->inputs[1][0]) : nullptr;
    const bool is_absolute =
        FactorOf(editor_, negation) == -1 && negation->inputs[0] == absolute->inputs[0];
    const bool is_equality = IsOneOf(&op, {"equal"});
    const std::optional<PositionSum> x = SumOf(is_absolute ? absolute->inputs[0][0] : smaller);
    const std::optional<PositionSum> y = SumOf(larger);
    if (!x || !y || (is_absolute && is_equality)) return std::nullopt;
    const std::optional<Band> band = WhereAtMost(x->Plus(*y, -1), bound);
    if (!band || (!is_absolute && !is_equality)) return band;
    const std::optional<Band> mirrored =
        WhereAtMost(PositionSum().Plus(*x, -1).Plus(*y, is_equality ? 1 : -1), bound);
    return mirrored ? std::optional(*band & *mirrored) : std::nullopt;
  }

  // Large masks are judged from their ops, and small ones from their elements too.
  std::optional<Band> BandOf(ValueId value) const {
    const Op* const op = editor_.Behind(value);
    if (IsOneOf(op, {"less_than", "less_equal", "greater_than", "greater_equal", "equal"})) {
      if (const std::optional<Band> band = BandOfComparison(*op)) return band;
    }
    if (IsOneOf(op, {"tril_triu"}) && UniformNumber(op->inputs[0][0]).value_or(0) != 0 &&
        Dims4(value)[2] == queries_ && Dims4(value)[3] == keys_) {
      const auto diagonal = static_cast<double>(editor_.View(*op).Int("diagonal"));
      return editor_.View(*op).Bool("lower") ? Band{.highest = diagonal} : Band{.lowest = diagonal};
    }
    const std::optional<HostTensor> known = Known(value);
    if (!known) return std::nullopt;
    const std::span<const bool> seen = known->As<bool>();
    if (std::ranges::count(seen, false) == 0) return Band();
    if (Dims4(value)[2] != queries_ || Dims4(value)[3] != keys_) return std::nullopt;
    const auto distance = [&](int64_t i) {
      return static_cast<double>(i % keys_ - i / keys_ % queries_);
    };
    Band band{INFINITY, -INFINITY};
    for (int64_t i = 0; i < std::ssize(seen); ++i) {
      if (seen[i]) band = {std::min(band.lowest, distance(i)), std::max(band.highest, distance(i))};
    }
    for (int64_t i = 0; i < std::ssize(seen); ++i) {
      if (!seen[i] && distance(i) >= band.lowest && distance(i) <= band.highest)
        return std::nullopt;
    }
    return band.lowest <= band.highest ? std::optional(band) : std::nullopt;
  }

  // transformers finds packed documents as documents[query] == documents[key], where `documents` is
  // a cumulative sum of flags along the positions.
  ValueId DocumentsOf(const Op* op) const {
    if (!IsOneOf(op, {"equal"}) || queries_ != keys_) return kNoValue;
    ValueId of_queries = op->inputs[0][0];
    ValueId of_keys = op->inputs[1][0];
    if (Dims4(of_queries)[2] == 1) std::swap(of_queries, of_keys);
    const int64_t batch = Dims4(of_keys)[0];
    if (Dims4(of_queries) != Shape{batch, 1, keys_, 1} ||
        Dims4(of_keys) != Shape{batch, 1, 1, keys_} ||
        BaseOf(editor_, of_queries) != BaseOf(editor_, of_keys))
      return kNoValue;
    const Op* const sums = editor_.Behind(BaseOf(editor_, of_keys));
    if (!IsOneOf(sums, {"cumsum"}) || editor_.View(*sums).Dims("X") != Shape{batch, keys_} ||
        editor_.View(*sums).Int("axis") % 2 == 0)
      return kNoValue;
    const Op* const cast = editor_.Behind(sums->inputs[0][0]);
    return IsOneOf(cast, {"cast"}) && editor_.View(*cast).Type("X").dtype == DType::kBool
               ? of_keys
               : kNoValue;
  }

  const Editor& editor_;
  const KernelRegistry& kernels_;
  int64_t queries_;
  int64_t keys_;
  std::set<ValueId> visited_;
};

// The inputs and attributes that take the place of a mask.
struct MaskOperands {
  Arguments inputs;
  bool causal = false;
  int64_t window = 0;
};

class MaskRewriter {
 public:
  MaskRewriter(Builder& builder, int64_t batch, int64_t queries, int64_t keys)
      : exprs_(builder), batch_(batch), queries_(static_cast<double>(queries)), keys_(keys) {}

  MaskOperands Run(const MaskParts& parts) && {
    SetBand(parts.band);
    if (parts.documents != kNoValue) {
      const Expr documents = Rows(parts.documents);
      const Expr lengths = Scatter(Pad(FullLike(documents, 0), 1, 0, 1), 1, documents,
                                   FullLike(documents, 1), "add");
      const Expr ends = Gather(Cumsum(lengths, 1), 1, documents);
      // Under a causal mask, no earlier query sees the key anyway.
      Narrow(result_.causal ? Expr() : ends - Gather(lengths, 1, documents), ends);
    }
    for (const ValueId seen : parts.by_key) Narrow({}, Cast(Rows(seen), DType::kInt32) * queries_);
    for (const auto& [slot, bound] :
         {std::pair("FirstQuery", first_), std::pair("EndQuery", end_)}) {
      if (bound)
        result_.inputs.emplace_back(slot, Expand(Cast(bound, DType::kInt32), {batch_, keys_}).id());
    }
    Expr seen;
    for (const ValueId other : parts.others)
      seen = seen ? seen & Expr(exprs_, other) : Expr(exprs_, other);
    if (seen) {
      seen = Reshape(seen, PadShape(seen.shape(), 4));
      const Expr added = Where(seen, exprs_.Full({}, 0, DType::kFloat32), parts.hidden);
      result_.inputs.emplace_back("Mask", Expand(added, added.ShapeWith(3, keys_)).id());
    }
    return std::move(result_);
  }

 private:
  Expr Rows(ValueId value) { return Reshape(Expr(exprs_, value), {-1, keys_}); }

  void Narrow(const Expr& first, const Expr& end) {
    if (first) first_ = first_ ? AtLeast(first_, first) : first;
    if (end) end_ = end_ ? AtMost(end_, end) : end;
  }

  void SetBand(const Band& band) {
    const bool reaches_back = band.lowest <= 1 - queries_;
    const bool reaches_ahead = band.highest >= static_cast<double>(keys_) - 1;
    if (reaches_back && reaches_ahead) return;
    if (queries_ == static_cast<double>(keys_) && band.lowest <= 0 &&
        (band.highest == 0 || band.highest == -band.lowest)) {
      result_.causal = band.highest == 0;
      result_.window = reaches_back ? 0 : 1 - static_cast<int64_t>(band.lowest);
      return;
    }
    const Expr keys = exprs_.Arange(keys_);
    Narrow(reaches_ahead ? Expr() : keys - band.highest,
           reaches_back ? Expr() : keys + (1 - band.lowest));
  }

  ExprBuilder exprs_;
  int64_t batch_;
  double queries_;
  int64_t keys_;
  Expr first_;
  Expr end_;
  MaskOperands result_;
};

// Where a finite mask hides a whole row, PyTorch attends to all of the row's keys. So such a mask
// can go only if each query sees its own position.
bool CanReplace(const MaskParts& parts, int64_t queries, int64_t keys) {
  return std::isinf(parts.hidden) ||
         (parts.by_key.empty() && parts.others.empty() && queries <= keys &&
          parts.band.lowest <= 0 && parts.band.highest >= 0);
}

}  // namespace

void FindAttentionMasks(Program& forward, const OpRegistry& registry) {
  const auto has_mask = [&](const Op& op) {
    const OpView view(forward, op);
    return op.Is(Trait::kAttention) && view.Has("Mask") && !view.Bool("causal") &&
           !view.Has("FirstQuery");
  };
  if (std::ranges::none_of(forward.ops, has_mask)) return;
  // Each layer converts the model's one mask again.
  const std::vector<bool> from_weights = DownstreamOfParameters(forward);
  forward = EliminateCommonSubexpressions(std::move(forward), [&](const Op& op) {
    return !from_weights[op.outputs[0][0]] && op.def->name != "assign_value";
  });

  const KernelRegistry kernels = CpuKernels();
  Editor editor(forward, registry, LiveOut(forward));
  std::map<std::pair<ValueId, Shape>, std::optional<MaskOperands>> replacements;
  for (const Op& op : forward.ops) {
    if (!has_mask(op)) continue;
    const OpView attention = editor.View(op);
    const Shape sizes = {attention.Dims("Q")[0], attention.Dims("Q")[1], attention.Dims("K")[1]};
    const auto [entry, is_new] = replacements.try_emplace({attention.Operand("Mask"), sizes});
    std::optional<MaskOperands>& operands = entry->second;
    if (is_new) {
      const std::optional<MaskParts> parts =
          MaskAnalysis(editor, kernels, sizes[1], sizes[2]).Of(attention.Operand("Mask"));
      if (parts && CanReplace(*parts, sizes[1], sizes[2]))
        operands = MaskRewriter(editor.Before(op), sizes[0], sizes[1], sizes[2]).Run(*parts);
    }
    if (!operands) continue;
    Arguments inputs = operands->inputs;
    for (const char* slot : {"Q", "K", "V"}) inputs.emplace_back(slot, attention.Operand(slot));
    Attributes attributes = op.attributes;
    attributes["causal"] = operands->causal;
    attributes["window"] = operands->window;
    editor.Replace(attention.Operand("Out"),
                   editor.Before(op).Emit(op.def->name, inputs, attributes));
  }
  editor.Finish();
}

}  // namespace shakedown::aten
