#include "tuner/import/paddle/lowerings/bounded_shapes.h"

#include <algorithm>
#include <map>

#include "tuner/import/expr/expr_shapes.h"

namespace shakedown {
namespace {

bool IsPresent(const Expr& length) { return static_cast<bool>(length); }

[[noreturn]] void RefuseBounded(const Op& op, size_t dim) {
  Fail(ErrorType::kUnimplemented,
       "{} is not supported along dimension {}, whose size depends on the data", op.def->name, dim);
}

}  // namespace

Exprs BoundedShapes::LengthsOf(const Expr& x) const {
  const auto found = x.is_empty() ? lengths_.end() : lengths_.find(x.id());
  return found == lengths_.end() ? Exprs(x.rank()) : found->second;
}

Expr BoundedShapes::Length(const Expr& x, int64_t dim) const {
  const Expr length = LengthsOf(x)[x.Dim(dim)];
  return length ? length : builder_.Full({}, static_cast<double>(x.size(dim)), DType::kInt64);
}

Expr BoundedShapes::WithLengths(Expr x, const Exprs& lengths) {
  Require(std::ssize(lengths) == x.rank(), "{} cannot have {} lengths", ToString(x.shape()),
          lengths.size());
  Exprs scalars = lengths;
  for (int dim = 0; dim < x.rank(); ++dim) {
    if (!lengths[dim]) continue;
    scalars[dim] = Reshape(Cast(lengths[dim], DType::kInt64), {});
    // A bound of 1 would broadcast.
    if (x.size(dim) == 1) x = Expand(x, x.ShapeWith(dim, 2));
  }
  x = Apply("assign", x);
  if (std::ranges::any_of(scalars, IsPresent)) lengths_[x.id()] = std::move(scalars);
  return x;
}

Expr BoundedShapes::WithRows(const Expr& x, const Expr& length) {
  Exprs lengths(x.rank());
  lengths.at(0) = length;
  return WithLengths(x, lengths);
}

Expr BoundedShapes::IsData(const Expr& x, int64_t dim) const {
  return Along(builder_.Arange(x.size(dim)) < Length(x, dim), x.Dim(dim), x.rank());
}

Expr BoundedShapes::Masked(const Expr& x, double value, Ints dims) const {
  if (dims.empty()) dims = MovedOrder(x.rank(), {}, {});
  Expr masked = x;
  for (const int64_t dim : dims) {
    if (LengthsOf(x)[x.Dim(dim)])
      masked = Where(IsData(x, dim), masked, builder_.Full({}, value, x.dtype()));
  }
  return masked;
}

Expr BoundedShapes::BroadcastTo(const Expr& x, int64_t dim, int64_t bound, const Expr& length) {
  const Expr own = Length(x, dim);
  const Expr wanted = length ? length : builder_.Indices({bound}, {});
  const Expr repeats = Equal(own, 1);
  // Zero, but the result then needs the comparison.
  const Expr first = Agreed(Where(repeats, wanted, own), wanted) - wanted;
  const Expr places = AtMost(builder_.Arange(bound), static_cast<double>(x.size(dim) - 1));
  Exprs lengths = LengthsOf(x);
  lengths[x.Dim(dim)] = length;
  return WithLengths(IndexSelect(x, dim, Where(repeats, first, places + first)), lengths);
}

void BoundedShapes::Align(Exprs& operands, int64_t dim, bool broadcasts) {
  std::vector<Expr*> spanning;
  for (Expr& x : operands) {
    if (x.rank() >= -dim && x.size(dim) > 1) spanning.push_back(&x);
  }
  const auto length_of = [&](const Expr* x) { return LengthsOf(*x)[x->Dim(dim)]; };
  const auto size_of = [&](const Expr* x) { return x->size(dim); };
  if (std::ranges::none_of(spanning, IsPresent, length_of)) return;
  const auto fixed = std::ranges::find_if_not(spanning, IsPresent, length_of);
  if (broadcasts && fixed != spanning.end()) {
    for (Expr* const x : spanning) {
      if (length_of(x)) *x = BroadcastTo(*x, dim, size_of(*fixed), {});
    }
    return;
  }
  Expr length = length_of(spanning.front());
  if (broadcasts && std::ranges::any_of(spanning, [&](const Expr* x) {
        return length_of(x).id() != length.id();
      })) {
    for (const Expr* const x : spanning) length = Where(Equal(length, 1), length_of(x), length);
    const int64_t bound = size_of(std::ranges::max(spanning, {}, size_of));
    for (Expr* const x : spanning) *x = BroadcastTo(*x, dim, bound, length);
    return;
  }
  // Their lengths must be equal, so the smallest bound holds them all.
  const int64_t bound = size_of(std::ranges::min(spanning, {}, size_of));
  for (Expr* const x : spanning) {
    if (length_of(x) && size_of(x) == bound) continue;
    Exprs lengths = LengthsOf(*x);
    lengths[x->Dim(dim)] = Length(*x, dim);
    *x = WithLengths(Slice(*x, dim, 0, bound), lengths);
  }
}

Expr BoundedShapes::UnlessAbove(const Expr& length, const Expr& excess, const std::string& name) {
  const Expr index = Reshape(excess, {1});
  builder_.raw().Name(index.id(), name);
  return Reshape(IndexSelect(Reshape(length, {1}), 0, index), {});
}

Expr BoundedShapes::Agreed(const Expr& a, const Expr& b) {
  if (!a || a.id() == b.id()) return b;
  return UnlessAbove(a, Abs(a - b), "the difference between two sizes that must be equal");
}

// A bounded dimension may merge with those after it or split into them, but not with one before it.
void BoundedShapes::PropagateThroughView(const Op& op) {
  const Expr x(builder_, op.inputs[0][0]);
  const Expr out(builder_, op.outputs[0][0]);
  Exprs lengths(out.rank());
  for (int i = 0; const Expr& length : LengthsOf(x)) {
    const int dim = i++;
    if (!length) continue;
    int to = 0;
    while (to < out.rank() &&
           (out.size(to) == 1 || Elements(out.shape(), 0, to) != Elements(x.shape(), 0, dim)))
      ++to;
    if (to == out.rank()) RefuseBounded(op, dim);
    lengths[to] = out.size(to) == x.size(dim)
                      ? length
                      : Combine("elementwise_floordiv", length * static_cast<double>(out.size(to)),
                                NumberFor(length, static_cast<double>(x.size(dim))));
  }
  lengths_[out.id()] = std::move(lengths);
}

void BoundedShapes::Propagate(const Op& op) {
  if (std::ranges::none_of(Flatten(op.inputs), [&](ValueId input) { return IsBounded(input); }) ||
      IsBounded(op.outputs[0][0]))
    return;
  if (op.def->view) return PropagateThroughView(op);
  ShardingRule rule;
  if (op.def->sharding) rule = op.def->sharding({builder_.raw().program(), op});
  std::map<char, Expr> by_label;
  for (size_t slot = 0; slot < op.inputs.size(); ++slot) {
    const std::string& labels = rule.of_slot[op.def->inputs[slot].name];
    for (const ValueId input : op.inputs[slot]) {
      const Exprs lengths = LengthsOf({builder_, input});
      for (size_t dim = 0; dim < lengths.size(); ++dim) {
        if (!lengths[dim]) continue;
        const char label = dim < labels.size() ? labels[dim] : '.';
        if (label == '.' || rule.of_slot[op.def->outputs[0].name].find(label) == std::string::npos)
          RefuseBounded(op, dim);
        by_label[label] = Agreed(by_label[label], lengths[dim]);
      }
    }
  }
  if (rule.mixes_samples && !AttributeView(op.attributes).Bool("is_test") &&
      !AttributeView(op.attributes).Bool("use_global_stats"))
    RefuseBounded(op, 0);
  for (size_t slot = 0; slot < op.outputs.size(); ++slot) {
    Exprs lengths;
    for (const char label : rule.of_slot[op.def->outputs[slot].name])
      lengths.push_back(by_label[label]);
    if (std::ranges::none_of(lengths, IsPresent)) continue;
    for (const ValueId output : op.outputs[slot]) lengths_[output] = lengths;
  }
}

ValueId BoundedShapes::Marked(ValueId x) {
  Ints axes;
  Values lengths;
  for (int dim = 0; const Expr& length : lengths_.at(x)) {
    if (length) axes.push_back(dim);
    if (length) lengths.push_back(length.id());
    ++dim;
  }
  return builder_.raw().Emit("set_dimension_size", {{"X", x}, {"Lengths", lengths}},
                             {{"axes", axes}});
}

TruePlaces::TruePlaces(const Expr& mask, int64_t bound) {
  ExprBuilder& builder = mask.builder();
  const auto last = static_cast<double>(bound);
  const Expr so_far = Cumsum(Cast(mask, DType::kInt64), -1);
  // The others all go to one more place, which is dropped.
  const Expr targets = Where(mask, AtMost(so_far - 1, last), last);
  const Expr all = Scatter(builder.Full(mask.ShapeWith(-1, bound + 1), 0, DType::kInt64), -1,
                           targets, builder.Arange(mask.size(-1)), "assign");
  places = Slice(all, -1, 0, bound);
  count = AtMost(Select(so_far, -1, -1), last);
}

}  // namespace shakedown
