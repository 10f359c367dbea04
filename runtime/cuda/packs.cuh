// Provides vectorised loads and stores for CUDA kernels, in packs of neighbouring elements. Tensors
// are fp32, fp16 or bf16 in memory, and arithmetic on all of them is fp32. A pack of N elements
// must start at a multiple of N in an aligned tensor.

#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>
#include <cstring>

#include "runtime/cuda/launch.cuh"

namespace shakedown::cuda {

// Calls `visit` with a zero of the type that the elements have in memory.
template <typename Visit>
decltype(auto) VisitFloat(DType dtype, const Visit& visit) {
  if (dtype == DType::kFloat16) return visit(__half{});
  if (dtype == DType::kBFloat16) return visit(__nv_bfloat16{});
  return visit(float{});
}

// The elements in 16 bytes, which is the most that a thread moves at once.
template <typename T>
constexpr int kPack = 16 / sizeof(T);

template <size_t Bytes>
using Word = std::conditional_t<
    Bytes >= 16, uint4,
    std::conditional_t<Bytes == 8, uint64_t,
                       std::conditional_t<Bytes == 4, uint32_t,
                                          std::conditional_t<Bytes == 2, uint16_t, uint8_t>>>>;

// N neighbouring elements, starting at a multiple of N. Kernels are written once for any N.
template <int N>
struct At {
  using Floats = std::array<float, N>;

  int64_t index;

  __device__ At Shifted(int64_t by) const { return {index + by}; }

  // The array of make(0), make(1) and so on.
  template <typename Maker>
  __device__ static auto Make(const Maker& make) {
    std::array<decltype(make(0)), N> made;
#pragma unroll
    for (int i = 0; i < N; ++i) made[i] = make(i);
    return made;
  }

  template <typename T>
  __device__ Floats Load(const T* tensor) const {
    using Piece = Word<N * sizeof(T)>;
    std::array<Piece, N * sizeof(T) / sizeof(Piece)> pieces;
#pragma unroll
    for (size_t i = 0; i < pieces.size(); ++i) {
      pieces[i] = reinterpret_cast<const Piece*>(tensor + index)[i];
    }
    std::array<T, N> elements;
    memcpy(static_cast<void*>(&elements), &pieces, sizeof(pieces));
    return Make([&](int i) { return static_cast<float>(elements[i]); });
  }

  // Stores make(0), make(1) and so on, in global memory.
  template <typename T, typename Maker>
  __device__ void Store(T* tensor, const Maker& make) const {
    const auto elements = Make([&](int i) { return static_cast<T>(make(i)); });
    using Piece = Word<N * sizeof(T)>;
    std::array<Piece, N * sizeof(T) / sizeof(Piece)> pieces;
    memcpy(static_cast<void*>(&pieces), &elements, sizeof(pieces));
#pragma unroll
    for (size_t i = 0; i < pieces.size(); ++i) {
      Piece* const to = reinterpret_cast<Piece*>(tensor + index) + i;
      if constexpr (sizeof(Piece) == 16) {
        // nvcc may split a plain assignment into four stores.
        __stwb(to, pieces[i]);
      } else {
        *to = pieces[i];
      }
    }
  }
};

// Calls body(at) for this thread's share of [0, size): in packs of N as far as they reach, or one
// by one unless `packed`.
template <int N, typename Body>
__device__ void ForPacks(int64_t size, bool packed, const Body& body) {
  const int64_t packs = packed ? size / N : 0;
  ForEach(packs, [&](int64_t i) { body(At<N>{i * N}); });
  ForEach(size - packs * N, [&](int64_t i) { body(At<1>{packs * N + i}); });
}

// For a kernel that calls ForPacks with these arguments.
template <int N, typename Body>
Launch BindPacks(const Binding& op, const Body& body, int64_t size, bool packed = true) {
  return BindThreads(Gpu::Of(op), body, packed ? CeilDiv(size, N) : size);
}

}  // namespace shakedown::cuda
