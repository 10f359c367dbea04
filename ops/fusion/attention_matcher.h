// Matches attention that is written out as matmul, scale, cap, masks, softmax, dropout and matmul,
// together with its backward pass if the program has one.

#pragma once

#include <optional>

#include "ops/fusion/causal_mask.h"

namespace shakedown {

struct WrittenOutAttention {
  // [batch, heads, positions, width], or the same without heads. Unless `keys_by_rows`, the last
  // two dimensions of `k` are swapped.
  ValueId q = kNoValue;
  ValueId k = kNoValue;
  ValueId v = kNoValue;
  bool keys_by_rows = true;
  double scale = 1;
  double softcap = 0;
  bool causal = false;
  // They are added to the scores.
  Values masks;
  // Null if nothing is dropped.
  const Op* dropout = nullptr;
  // The matmul of the weights and the values.
  const Op* last = nullptr;

  struct Backward {
    // Its first op.
    const Op* first = nullptr;
    ValueId dout = kNoValue;
    ValueId dq = kNoValue;
    ValueId dk = kNoValue;
    ValueId dv = kNoValue;
  };
  std::optional<Backward> backward;
};

// Empty unless the softmax is part of attention that the fused op computes, and nothing else needs
// its scores or weights.
std::optional<WrittenOutAttention> MatchAttention(const Editor& editor, TriangleFinder& triangles,
                                                  const Op& softmax);

}  // namespace shakedown
