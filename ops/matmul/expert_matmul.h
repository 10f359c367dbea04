// Gives the sizes of expert_matmul, of its gradient and of route_tokens one form, which the kernels
// of both devices share.

#pragma once

#include "graph/op_view.h"

namespace shakedown {

// Marks an empty slot of a dispatch buffer.
constexpr int32_t kNoExpert = -1;

// A row is one token together with one of the experts that it chose.
struct ExpertShape {
  int64_t rows = 0;
  // How many neighbouring rows read the same row of X.
  int64_t sharing = 1;
  int64_t experts = 0;
  int64_t inputs = 0;
  int64_t outputs = 0;
  // Each expert's weight is [outputs, inputs], as nn.Linear's is.
  bool transposed = true;

  // A row whose expert is kNoExpert is skipped, and its result is zero.
  bool has_empty_rows = false;

  static ExpertShape Of(const OpView& op);

  // The rows in order of their experts, and then where each expert's rows start and the last end.
  int64_t SortBytes() const {
    return RoundUp((rows + experts + 1) * int64_t{sizeof(int32_t)}, 256);
  }
};

// The sizes of route_tokens.
struct RoutingShape {
  // Each is a token with one of its choices.
  int64_t rows = 0;
  int64_t choices = 0;
  int64_t ranks = 0;
  int64_t experts_per_rank = 0;
  // The slots that this rank has for each rank.
  int64_t capacity = 0;

  static RoutingShape Of(const OpView& op);
  Error Overflow(int64_t rank, int64_t count) const;
};

}  // namespace shakedown
