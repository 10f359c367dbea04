#include "tests/emulator/nccl/reduce.h"

#include <algorithm>
#include <concepts>
#include <iterator>
#include <type_traits>

#include "tests/emulator/elements.h"

namespace emulator::nccl {
namespace {

// By ncclDataType_t.
constexpr cudaDataType kTypes[] = {CUDA_R_8I,  CUDA_R_8U,  CUDA_R_32I, CUDA_R_32U, CUDA_R_64I,
                                   CUDA_R_64U, CUDA_R_16F, CUDA_R_32F, CUDA_R_64F, CUDA_R_16BF};

// Sums and products wrap round, and an average is the sum divided.
template <std::integral T>
T Fold(ncclRedOp_t op, std::span<const char* const> inputs, int64_t index) {
  T result = Load<T>(inputs[0], index);
  for (const char* input : inputs.subspan(1)) {
    const T next = Load<T>(input, index);
    if (op == ncclMax || op == ncclMin) {
      result = op == ncclMax ? std::max(result, next) : std::min(result, next);
    } else if (op == ncclProd) {
      __builtin_mul_overflow(result, next, &result);
    } else {
      __builtin_add_overflow(result, next, &result);
    }
  }
  return op == ncclAvg ? static_cast<T>(result / static_cast<T>(inputs.size())) : result;
}

// As in a ring, each partial result is rounded to T, and an average scales its terms first.
template <typename T>
T Fold(ncclRedOp_t op, std::span<const char* const> inputs, int64_t index) {
  using Accumulator = std::conditional_t<std::is_same_v<T, double>, double, float>;
  const auto round = [](Accumulator value) {
    return static_cast<Accumulator>(static_cast<T>(value));
  };
  const auto term = [&](const char* input) {
    const auto value = static_cast<Accumulator>(Load<T>(input, index));
    return op == ncclAvg ? round(value * round(Accumulator{1} / inputs.size())) : value;
  };
  Accumulator result = term(inputs[0]);
  for (const char* input : inputs.subspan(1)) {
    const Accumulator next = term(input);
    if (op == ncclMax || op == ncclMin) {
      result = op == ncclMax ? std::fmax(result, next) : std::fmin(result, next);
    } else {
      result = round(op == ncclProd ? result * next : result + next);
    }
  }
  return static_cast<T>(result);
}

}  // namespace

size_t SizeOf(ncclDataType_t type) {
  return static_cast<size_t>(type) < std::size(kTypes) ? ElementSize(kTypes[type]) : 0;
}

void Reduce(ncclDataType_t type, ncclRedOp_t op, std::span<const char* const> inputs, char* output,
            size_t bytes) {
  WithElementType(kTypes[type], [&]<typename T>(T) {
    const auto count = static_cast<int64_t>(bytes / sizeof(T));
    for (int64_t i = 0; i < count; ++i) Store(output, i, Fold<T>(op, inputs, i));
  });
}

}  // namespace emulator::nccl
