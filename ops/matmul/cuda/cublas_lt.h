// Wraps cuBLASLt: describes a matmul with its epilogue, chooses an algorithm and binds it to a
// launch. If cuBLASLt has no algorithm the launch is empty, and the caller must use another kernel.

#pragma once

#include <span>
#include <vector>

#include "runtime/cuda/gpu.h"

namespace shakedown::cuda {

// D = epilogue(alpha op(A) op(B) + C), in cuBLASLt's terms.
struct LtMatmul {
  // As stored: column-major and dense.
  struct Layout {
    int64_t rows = 0;
    int64_t columns = 0;
    int64_t batch_stride = 0;
    bool transposed = false;
  };
  struct Operands {
    std::byte* a;
    std::byte* b;
    std::byte* d;
    // Laid out like D, and may be D. Null if nothing is added.
    std::byte* c = nullptr;
  };

  DType dtype = DType::kFloat32;
  // Of C and D.
  DType result_dtype = DType::kFloat32;
  Layout a;
  Layout b;
  Layout d;
  int64_t batch = 1;
  float alpha = 1;
  std::span<std::byte> workspace;
  std::vector<Operands> calls;

  // One for each row of D, or null.
  std::byte* bias = nullptr;
  // Needs a bias.
  bool gelu = false;
  // Where to keep what GELU was applied to, laid out like D, or null.
  std::byte* gelu_input = nullptr;
};

// One line with all that the choice of an algorithm depends on.
std::string KeyOf(Gpu& gpu, const LtMatmul& matmul);

// `ops` are those that the matmul computes. It takes the fastest algorithm if they are autotuned,
// else the heuristic's first choice.
Launch BindLtMatmul(const LtMatmul& matmul, std::span<const Binding> ops);

// The version of the library that is loaded, such as "13.1.0".
std::string CublasVersion();

}  // namespace shakedown::cuda
