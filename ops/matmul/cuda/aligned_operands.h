// Gives cuBLASLt operands that its tensor-core kernels take. Those need every row of a 16-bit
// matrix to start at a multiple of 16 bytes; its other kernels are about seven times slower. A
// matmul with an odd size runs on zero-padded copies in the workspace.

#pragma once

#include "ops/matmul/matmul.h"
#include "runtime/kernel.h"

namespace shakedown::cuda {

struct AlignedOperands {
  // `room` has BytesOf(op) bytes.
  AlignedOperands(const Binding& op, std::byte* room);
  static int64_t BytesOf(const OpView& op);

  // With the padded sizes.
  MatmulShape shape;
  // The op's own tensors, or their copies. Null for those that it lacks.
  std::byte* x = nullptr;
  std::byte* y = nullptr;
  std::byte* bias = nullptr;
  std::byte* addend = nullptr;
  std::byte* out = nullptr;
  // The copies into and out of the workspace.
  std::vector<Launch> before;
  std::vector<Launch> after;
};

}  // namespace shakedown::cuda
