#pragma once

#include <cublasLt.h>

#include <array>
#include <cstdint>

#include "tests/emulator/cublas/problem.h"

namespace emulator::cublas {

// The contents of a cublasLtMatmulAlgo_t. It relies on everything that the heuristic was promised.
struct Algorithm {
  uint64_t fingerprint;
  uint64_t workspace;
  // The parts in which the inner dimension is summed, so that algorithms differ in the last bits.
  int64_t splits;
  std::array<uint32_t, 6> alignments;  // Of A, B, C, D, the bias and aux.
  std::array<uint64_t, 2> unused;
};

// The algorithm in `algo`, or the heuristic's first under default preferences if that is null.
cublasStatus_t ReadAlgorithm(const Problem& problem, const cublasLtMatmulAlgo_t* algo,
                             Algorithm& algorithm);

bool IsAlignedFor(const Algorithm& algorithm, const Problem& problem);

}  // namespace emulator::cublas
