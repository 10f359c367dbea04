#include "tuner/import/torch/aliased_tensor.h"

#include "tuner/import/expr/expr_shapes.h"

namespace shakedown::aten {

ViewRule ViewRule::Detached() {
  return {Detach, [](const Expr& base, const Expr& part) { return WithGradientOf(part, base); },
          true};
}

AliasedTensor::AliasedTensor(TensorRef base, ViewRule rule, Expr value)
    : base_(std::move(base)),
      rule_(std::move(rule)),
      value_(std::move(value)),
      writes_(base_->storage().writes_),
      depth_(base_->depth_ + 1) {
  constexpr int kMostDepth = 1024;
  Require(depth_ <= kMostDepth, "views of views nest deeper than the limit of {}", kMostDepth);
}

Expr AliasedTensor::Read() {
  if (!value_) value_ = make_();
  if (writes_ != storage().writes_) {
    value_ = rule_.detaches ? WithGradientOf(base_->Read(), value_) : rule_.view(base_->Read());
    writes_ = storage().writes_;
  }
  return value_;
}

void AliasedTensor::Write(const Expr& value) {
  const Expr old = Read();
  if (old.is_empty()) return;
  const Expr fitted = Expand(Cast(value, old.dtype()), old.shape());
  if (!base_) {
    ++writes_;
  } else if (const Expr base = base_->Read(); rule_.write_back) {
    base_->Write(rule_.write_back(base, fitted));
  } else {
    const Expr places = rule_.view(Reshape(base.builder().Arange(base.elements()), base.shape()));
    base_->Write(Reshape(PutAt(Reshape(base, {-1}), 0, places, fitted, "assign"), base.shape()));
  }
  value_ = fitted;
  // Any other view is read again, since its elements may overlap.
  if (rule_.detaches) writes_ = storage().writes_;
}

}  // namespace shakedown::aten
