#include "tuner/import/paddle/lowerings/paddle_call.h"

#include <algorithm>
#include <cmath>

#include "ops/common/convert.h"

namespace shakedown {

std::string AttributeHeldBy(const OpRegistry& registry, std::string_view op,
                            const std::string& slot) {
  static const std::map<std::string, std::string> usual = {{"Shape", "shape"},
                                                           {"ShapeTensor", "shape"},
                                                           {"ShapeTensorList", "shape"},
                                                           {"Offsets", "offsets"},
                                                           {"OffsetsTensor", "offsets"},
                                                           {"StartsTensorList", "starts"},
                                                           {"EndsTensorList", "ends"},
                                                           {"StepsTensorList", "steps"},
                                                           {"OutputShape", "output_shape"},
                                                           {"ShiftsTensor", "shifts"},
                                                           {"MaxLenTensor", "maxlen"},
                                                           {"OutSize", "out_size"},
                                                           {"SizeTensor", "size_list"},
                                                           {"Start", "start"},
                                                           {"End", "end"},
                                                           {"Step", "step"},
                                                           {"Stop", "stop"},
                                                           {"Num", "num"},
                                                           {"Beta1Tensor", "beta1"},
                                                           {"Beta2Tensor", "beta2"},
                                                           {"EpsilonTensor", "epsilon"}};
  if (slot.starts_with('@')) return slot.substr(1);
  if (const OpDef* const def = registry.Find(op)) {
    const int index = FindSlot(def->inputs, slot);
    if (index >= 0 && !def->inputs[index].attribute.empty()) return def->inputs[index].attribute;
  }
  if (slot == "Scale" && op.find("_interp") != std::string_view::npos) return "scale";
  const auto found = usual.find(slot);
  return found == usual.end() ? "" : found->second;
}

PaddleCall::PaddleCall(LoweringState& state, const std::string& op, const Attributes& attributes,
                       const SlotValues& inputs, const SlotNames& outputs)
    : state_(state), op_(op), attributes_(attributes), outputs_(outputs) {
  for (const auto& [slot, values] : inputs) {
    const std::string attribute = AttributeHeldBy(builder().raw().registry(), op, slot);
    (attribute.empty() ? inputs_[slot] : attribute_tensors_[attribute]) = values;
  }
}

TensorType PaddleCall::TypeOf(std::string_view slot) const {
  Require(Has(slot), "input {} is missing", slot);
  return builder().raw().TypeOf(inputs_.find(slot)->second.front());
}

bool PaddleCall::HasScalarIn(std::string_view slot) const {
  return Has(slot) && std::ranges::any_of(inputs_.find(slot)->second, [&](ValueId value) {
           return builder().raw().program().type(value).rank() == 0;
         });
}

Exprs PaddleCall::List(std::string_view slot) {
  Require(Has(slot), "input {} is missing", slot);
  read_.emplace(slot);
  Exprs tensors;
  for (const ValueId value : inputs_.find(slot)->second) {
    Expr& x = tensors.emplace_back(builder(), value);
    if (x.dtype() == DType::kBool || SizeOf(x.dtype()) >= 4) continue;
    x = bounds().WithLengths(Cast(x, x.is_float() ? DType::kFloat32 : DType::kInt32),
                             bounds().LengthsOf(x));
  }
  return tensors;
}

Expr PaddleCall::In(std::string_view slot) {
  const Exprs tensors = List(slot);
  Require(tensors.size() == 1, "input {} takes one tensor, not {}", slot, tensors.size());
  return tensors[0];
}

bool PaddleCall::HasBoundedInput() const {
  return std::ranges::any_of(inputs_, [&](const auto& input) {
    return std::ranges::any_of(input.second,
                               [&](ValueId value) { return bounds().IsBounded(value); });
  });
}

bool PaddleCall::Varies(std::string_view attribute) const {
  const auto found = attribute_tensors_.find(attribute);
  return found != attribute_tensors_.end() &&
         !std::ranges::all_of(found->second,
                              [&](ValueId value) { return known().Elements(value).has_value(); });
}

bool PaddleCall::HasVaryingAttribute() const {
  return std::ranges::any_of(attribute_tensors_,
                             [&](const auto& entry) { return Varies(entry.first); });
}

std::optional<Attribute> PaddleCall::Find(const std::string& name, const Attribute& like) const {
  Attributes folded = {{name, like}};
  if (const auto tensors = attribute_tensors_.find(name); tensors != attribute_tensors_.end()) {
    Values constants;
    for (const ValueId value : tensors->second) constants.push_back(known().AsConstant(value));
    builder().raw().Fold(Slot(name).Overrides(name), constants, folded);
    return folded.at(name);
  }
  const auto found = attributes_.find(name);
  if (found == attributes_.end()) return std::nullopt;
  std::optional<Attribute> converted = Convert(found->second, like);
  if (!converted) {
    Fail(ErrorType::kInvalidArgument, "attribute {} takes a value like {}, not {}", name,
         ToString(like), ToString(found->second));
  }
  return converted;
}

int64_t PaddleCall::Int(const std::string& name, std::optional<int64_t> otherwise) const {
  if (const std::optional<Attribute> found = Find(name, int64_t{0}))
    return std::get<int64_t>(*found);
  if (!otherwise) Fail(ErrorType::kInvalidArgument, "attribute {} is missing", name);
  return *otherwise;
}

double PaddleCall::Real(const std::string& name, std::optional<double> otherwise) const {
  if (const std::optional<Attribute> found = Find(name, 0.0)) return std::get<double>(*found);
  if (!otherwise) Fail(ErrorType::kInvalidArgument, "attribute {} is missing", name);
  return *otherwise;
}

bool PaddleCall::Flag(const std::string& name, bool otherwise) const {
  return std::get<bool>(Find(name, false).value_or(otherwise));
}

std::string PaddleCall::Text(const std::string& name, const std::string& otherwise) const {
  return std::get<std::string>(Find(name, std::string()).value_or(otherwise));
}

Ints PaddleCall::IntList(const std::string& name) const {
  return std::get<Ints>(Find(name, Ints()).value_or(Ints()));
}

Reals PaddleCall::RealList(const std::string& name) const {
  return std::get<Reals>(Find(name, Reals()).value_or(Reals()));
}

Ints PaddleCall::Sizes(const std::string& name, int count, int64_t least) const {
  constexpr int64_t kLargest = 1 << 24;
  Ints sizes = IntList(name);
  if (sizes.size() <= 1) sizes.resize(count, sizes.empty() ? least : sizes[0]);
  Require(std::ssize(sizes) == count &&
              std::ranges::all_of(sizes,
                                  [&](int64_t size) { return size >= least && size <= kLargest; }),
          "{} must have {} size(s) from {} to {}, not {}", name, count, least, kLargest,
          ToString(sizes));
  return sizes;
}

Expr PaddleCall::Number(const std::string& name, double otherwise, DType dtype) const {
  if (!Varies(name)) return builder().Full({}, Real(name, otherwise), dtype);
  return Cast(Reshape({builder(), attribute_tensors_.at(name).front()}, {}), dtype);
}

int64_t PaddleCall::BoundOf(ListEntry& size) const {
  if (size.most) return std::max<int64_t>(*size.most, 1);
  const std::optional<double> most = state_.estimates.Most(size.source);
  if (!most)
    Fail(ErrorType::kUnimplemented,
         "a size that is computed from the values of the inputs has no bound, so it cannot be "
         "planned. An input that holds sizes needs real values, which `pack --feed` takes");
  const double bound = std::max(std::ceil(*most), 1.0);
  size.value = bounds().UnlessAbove(size.value, AtLeast(size.value - bound, 0),
                                    "the excess of a size over what the saved data gave");
  return static_cast<int64_t>(bound);
}

DType PaddleCall::TypeOfAttribute(const std::string& name) const {
  Require(attribute_tensors_.contains(name), "no input holds attribute {}", name);
  return builder().raw().TypeOf(attribute_tensors_.at(name).front()).dtype;
}

std::vector<ListEntry> PaddleCall::Entries(const std::string& name) const {
  std::vector<ListEntry> entries;
  const auto add_exact = [&](int64_t number) {
    entries.push_back({builder().Indices({number}, {}), number, true});
  };
  if (!Varies(name)) {
    std::ranges::for_each(IntList(name), add_exact);
    return entries;
  }
  for (const ValueId value : attribute_tensors_.at(name)) {
    const Expr list = Reshape(Cast({builder(), value}, DType::kInt64), {-1});
    Require(list.elements() <= kMaxRank, "{} has too many entries", name);
    const std::optional<ValueRange> range = known().RangeOf(value);
    for (int64_t i = 0; i < list.elements(); ++i) {
      if (range && range->low[i] == range->high[i]) {
        add_exact(ConvertNumber<int64_t>(range->low[i]));
        continue;
      }
      entries.push_back({.value = Select(list, 0, i), .source = value});
      if (range) entries.back().most = ConvertNumber<int64_t>(range->high[i]);
    }
  }
  return entries;
}

bool PaddleCall::ChannelsLast() const {
  static const std::set<std::string> first = {"NCHW", "NCDHW",     "NCW",      "NCL",
                                              "NC",   "AnyLayout", "ANYLAYOUT"};
  const std::string format = Text("data_format", Text("data_layout", "NCHW"));
  if (first.contains(format)) return false;
  Require(format == "NHWC" || format == "NDHWC" || format == "NWC" || format == "NLC",
          "there is no data format '{}'", format);
  return true;
}

Exprs PaddleCall::Plain(std::string_view type, const Arguments& inputs, const Attributes& changes) {
  const OpDef& def = builder().raw().registry().Get(type);
  Attributes attributes;
  for (const Attributes* const known_to_op : {&def.defaults, &def.fixed}) {
    for (const auto& [name, like] : *known_to_op) {
      const auto changed = changes.find(name);
      if (const auto value = changed != changes.end() ? changed->second : Find(name, like))
        attributes[name] = *value;
    }
  }
  return builder().EmitAll(type, inputs, attributes);
}

int64_t PaddleCall::Count(std::string_view output) const {
  const auto found = outputs_.find(output);
  return found == outputs_.end() ? 0 : std::ssize(found->second);
}

SlotValues PaddleCall::Finish(ValueId first_new) {
  for (const auto& [slot, values] : inputs_) {
    if (!read_.contains(slot)) Fail(ErrorType::kUnimplemented, "input {} is not supported", slot);
  }
  SlotValues results;
  std::set<ValueId> given;
  for (const auto& [slot, tensors] : results_) {
    for (Expr x : Count(slot) > 0 ? tensors : Exprs()) {
      if (x.id() < first_new || !given.insert(x.id()).second)
        x = bounds().WithLengths(x, bounds().LengthsOf(x));
      results[slot].push_back(x.id());
    }
  }
  return results;
}

Expr ToChannelsFirst(const PaddleCall& c, const Expr& x) {
  Require(x.rank() >= 2, "{} has no channels", ToString(x.shape()));
  return c.ChannelsLast() ? MoveDim(x, -1, 1) : x;
}

Expr FromChannelsFirst(const PaddleCall& c, const Expr& x) {
  return c.ChannelsLast() ? MoveDim(x, 1, -1) : x;
}

}  // namespace shakedown
