#pragma once

#include <cstdint>

#include "tests/emulator/cublas/problem.h"

namespace emulator::cublas {

// Computes the product and its epilogue in fp32, summing the inner dimension in `splits` parts.
// C is not read when beta is zero.
void Multiply(const Problem& problem, float alpha, float beta, int64_t splits);

}  // namespace emulator::cublas
