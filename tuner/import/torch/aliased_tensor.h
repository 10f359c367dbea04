// Gives a graph's tensors PyTorch's aliasing. A tensor is either a storage or a view of another
// tensor. A write to a view becomes a new value of the storage, and other views are then computed
// again when they are next read.

#pragma once

#include "tuner/import/expr/expr.h"

namespace shakedown::aten {

struct ViewRule {
  std::function<Expr(const Expr& base)> view;
  // The base after a write of `part`. Empty has the written places found by viewing their indices.
  std::function<Expr(const Expr& base, const Expr& part)> write_back;
  // It shares its base's numbers, but has an autograd history of its own.
  bool detaches = false;

  static ViewRule Detached();
};

class AliasedTensor {
 public:
  // A storage whose value is made when it is first needed.
  explicit AliasedTensor(std::function<Expr()> make) : make_(std::move(make)) {}
  explicit AliasedTensor(Expr value) : value_(std::move(value)) {}
  // `value` is what the rule gives for the base as it is now.
  AliasedTensor(std::shared_ptr<AliasedTensor> base, ViewRule rule, Expr value);

  Expr Read();
  void Write(const Expr& value);
  bool was_written() const { return storage().writes_ > 0; }
  // How many views lie between it and its storage.
  int depth() const { return depth_; }
  const AliasedTensor& storage() const { return base_ ? base_->storage() : *this; }

 private:
  std::function<Expr()> make_;
  std::shared_ptr<AliasedTensor> base_;
  ViewRule rule_;
  Expr value_;
  // In a view, the storage's count when `value_` was computed.
  int64_t writes_ = 0;
  int depth_ = 0;
};
using TensorRef = std::shared_ptr<AliasedTensor>;

}  // namespace shakedown::aten
