// Reads the permutation of a transpose, for its kernels and for passes.

#pragma once

#include "graph/op_view.h"

namespace shakedown {

// For each dimension of the result, the dimension of X that it is.
Ints Permutation(const AttributeView& op);

template <typename List>
List Permuted(const List& list, const Ints& permutation) {
  List permuted;
  for (const int64_t from : permutation) permuted.push_back(list[from]);
  return permuted;
}

}  // namespace shakedown
