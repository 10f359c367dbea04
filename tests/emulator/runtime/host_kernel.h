#pragma once

// Included ahead of a .cu file, this lets a host compiler build its kernels for the emulator.

// The library's thread-local block is then exactly its shared memory. In a function thread_local
// implies static, and unlike static it can follow extern.
#define __shared__ thread_local
#define __launch_bounds__(...)

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <math.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <numbers>
#include <type_traits>
#include <typeinfo>

#include "tests/emulator/runtime/kernel_interface.h"

// The runtime sets these at each switch, so to any one thread they are constant.
// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's
extern "C" const uint3 threadIdx, blockIdx, blockDim, gridDim;
inline constexpr int warpSize = emulator::runtime::kWarpSize;
// NOLINTEND(readability-identifier-naming)

namespace shakedown::cuda {
inline __shared__ float4 dynamic_shared_memory[emulator::runtime::kMaxSharedBytes / sizeof(float4)];
}  // namespace shakedown::cuda

namespace emulator::runtime {

inline void* DynamicSharedMemory() { return shakedown::cuda::dynamic_shared_memory; }

template <typename Body>
void RunBody(const void* body) {
  (*static_cast<const Body*>(body))();
}

template <typename Body>
struct Registrar {
  static inline const bool registered =
      RegisterHostKernel({typeid(Body).name(), sizeof(Body), &RunBody<Body>, &DynamicSharedMemory});
};

template <typename T>
auto ShuffleValue(unsigned mask, T value, ShuffleMode mode, unsigned operand, int width) {
  static_assert(sizeof(T) <= sizeof(uint64_t) && std::is_trivially_copyable_v<T>);
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = Shuffle(mask, bits, mode, operand, width);
  std::memcpy(static_cast<void*>(&value), &bits, sizeof(T));
  return value;
}

// Threads give way only at barriers and warp functions, so plain arithmetic is atomic.
template <typename T, typename Update>
__attribute__((no_sanitize("thread"), noinline)) T Atomically(T* data, Update update) {
  CheckAtomic(data, sizeof(T));
  const T old = *data;
  *data = update(old);
  return old;
}

inline float ReciprocalRoot(float x) { return 1.0f / std::sqrt(x); }
inline float CosPi(float x) { return static_cast<float>(std::cos(std::numbers::pi * x)); }
inline float SinPi(float x) { return static_cast<float>(std::sin(std::numbers::pi * x)); }

}  // namespace emulator::runtime

// More specialised than the toolkit's overload. Compiling a launch registers its kernel.
template <typename Body>
cudaError_t cudaLaunchKernel(void (*)(Body), dim3, dim3, void**, size_t = 0,
                             cudaStream_t = nullptr) {
  static_assert(std::is_trivially_copyable_v<Body>);
  static_assert(sizeof(Body) <= emulator::runtime::kMaxArgumentBytes);
  return emulator::runtime::Registrar<Body>::registered ? cudaErrorNotSupported : cudaErrorUnknown;
}

inline int __syncthreads_count(int predicate, int line = __builtin_LINE()) {
  return emulator::runtime::BlockBarrier(predicate != 0, line);
}
inline int __syncthreads_or(int predicate, int line = __builtin_LINE()) {
  return __syncthreads_count(predicate, line) != 0;
}
inline int __syncthreads_and(int predicate, int line = __builtin_LINE()) {
  return __syncthreads_count(predicate == 0, line) == 0;
}
inline void __syncthreads(int line = __builtin_LINE()) { __syncthreads_count(0, line); }
inline void __syncwarp(unsigned mask = ~0U) { emulator::runtime::WarpBarrier(mask); }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}

inline unsigned __ballot_sync(unsigned mask, int predicate) {
  return emulator::runtime::Ballot(mask, predicate != 0);
}
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return !__any_sync(mask, predicate == 0); }

template <typename T>
T __shfl_sync(unsigned mask, T value, int lane, int width = warpSize) {
  return ShuffleValue(mask, value, emulator::runtime::ShuffleMode::kIndex, lane, width);
}
template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
  return ShuffleValue(mask, value, emulator::runtime::ShuffleMode::kUp, delta, width);
}
template <typename T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
  return ShuffleValue(mask, value, emulator::runtime::ShuffleMode::kDown, delta, width);
}
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = warpSize) {
  return ShuffleValue(mask, value, emulator::runtime::ShuffleMode::kXor, bits, width);
}

template <typename A, typename B>
requires std::is_arithmetic_v<A> && std::is_arithmetic_v<B> std::common_type_t<A, B> min(A a, B b) {
  using T = std::common_type_t<A, B>;
  // Of a NaN and a number, both functions give the number.
  return static_cast<T>(b) < static_cast<T>(a) || std::isnan(a) ? b : a;
}
template <typename A, typename B>
requires std::is_arithmetic_v<A> && std::is_arithmetic_v<B> std::common_type_t<A, B> max(A a, B b) {
  using T = std::common_type_t<A, B>;
  return static_cast<T>(b) > static_cast<T>(a) || std::isnan(a) ? b : a;
}

template <typename T>
T atomicAdd(T* data, std::type_identity_t<T> value) {
  return emulator::runtime::Atomically(data, [=](T old) { return old + value; });
}
template <typename T>
T atomicMin(T* data, std::type_identity_t<T> value) {
  return emulator::runtime::Atomically(data, [=](T old) { return min(old, value); });
}
template <typename T>
T atomicMax(T* data, std::type_identity_t<T> value) {
  return emulator::runtime::Atomically(data, [=](T old) { return max(old, value); });
}
template <typename T>
T atomicOr(T* data, std::type_identity_t<T> value) {
  return emulator::runtime::Atomically(data, [=](T old) { return old | value; });
}
template <typename T>
T atomicExch(T* data, std::type_identity_t<T> value) {
  return emulator::runtime::Atomically(data, [=](T) { return value; });
}
template <typename T>
T atomicCAS(T* data, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return emulator::runtime::Atomically(data, [=](T old) { return old == expected ? value : old; });
}

template <typename T>
T __ldg(const T* data) {
  return *data;
}

template <typename T>
void __stwb(T* data, T value) {
  *data = value;
}

inline int __popc(unsigned x) { return std::popcount(x); }
inline int __clz(int x) { return std::countl_zero(static_cast<unsigned>(x)); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (uint64_t{a} * b) >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (static_cast<__uint128_t>(a) * b) >> 64;
}
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }

// The fast division gives 0 for a huge divisor.
inline float __fdividef(float x, float y) { return std::fabs(y) > 0x1p126f ? x * 0 / y : x / y; }

// It needs threadIdx.
#include "tests/emulator/runtime/wmma.h"

// Macros, because some versions of the C library declare these names too.
#define __expf expf
#define __logf logf
#define __log2f log2f
#define rsqrtf ::emulator::runtime::ReciprocalRoot
#define cospif ::emulator::runtime::CosPi
#define sinpif ::emulator::runtime::SinPi
