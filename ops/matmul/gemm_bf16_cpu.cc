#include <cstring>

#include "ops/matmul/gemm_cpu.h"
#include "runtime/cpu/half_conversions.h"

namespace shakedown {
namespace {

// Rounds a matrix [count, k] to bf16 pairs along k, with a zero after an odd k.
Matrix InPairs(const Matrix& matrix, int64_t count, int64_t k, float* to) {
  const int64_t pairs = (k + 1) / 2;
  if (matrix.transposed) {
    for (int64_t i = 0; i < k; i += 2) {
      RoundToPairs(matrix.At(0, i), i + 1 < k ? matrix.At(0, i + 1) : nullptr,
                   reinterpret_cast<uint32_t*>(to + i / 2 * count), count);
    }
    return {to, count, true};
  }
  for (int64_t row = 0; row < count; ++row) {
    float* const own = to + row * pairs;
    std::memset(own + pairs - 1, 0, sizeof(float));
    DowncastRange(DType::kBFloat16, matrix.At(row, 0), reinterpret_cast<uint16_t*>(own), k);
  }
  return {to, pairs};
}

}  // namespace

void SerialGemmInBFloat16(const Gemm& gemm, float* pairs, float* scratch) {
  Gemm paired = gemm;
  paired.k = (gemm.k + 1) / 2;
  paired.a = InPairs(gemm.a, gemm.m, gemm.k, pairs);
  paired.b = InPairs(gemm.b.Transposed(), gemm.n, gemm.k, pairs + gemm.m * paired.k).Transposed();
  paired.in_pairs = true;
  SerialGemm(paired, scratch);
}

}  // namespace shakedown
