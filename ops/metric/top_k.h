#pragma once

#include "graph/op_view.h"

namespace shakedown {

// What top_k, top_k_v2 or argsort takes: the first `count` along an axis, in some order.
struct TopRule {
  int axis = 0;
  int64_t count = 0;
  bool descending = true;

  static TopRule Of(const OpView& op);
};

}  // namespace shakedown
