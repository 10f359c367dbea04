// Gives the sizes of expert_matmul and of its gradient one form, which the kernels of both devices
// share.

#pragma once

#include "graph/op_view.h"

namespace shakedown {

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

  static ExpertShape Of(const OpView& op);

  // The rows in order of their experts, and then where each expert's rows start and the last end.
  int64_t SortBytes() const {
    return RoundUp((rows + experts + 1) * int64_t{sizeof(int32_t)}, 256);
  }
};

}  // namespace shakedown
