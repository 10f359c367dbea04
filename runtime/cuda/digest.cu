#include "runtime/digest.h"

#include "runtime/cuda/packs.cuh"

namespace shakedown::cuda {
namespace {

// One block for each piece. It runs in a few steps of a trial, so it is written for simplicity.
template <typename T>
struct DigestPieces {
  DigestJob job;

  __device__ void operator()() const {
    if (*job.armed == 0) return;
    const auto piece = static_cast<int>(blockIdx.x);
    DigestSums sums{};
    for (int64_t i = job.StartOf(piece) + threadIdx.x; i < job.StartOf(piece + 1); i += kThreads) {
      const int64_t global = job.index.RunAt(i).global;
      if (global == ShardIndex::kPadding) continue;
      const auto stored = reinterpret_cast<const T*>(job.data)[i];
      const double element =
          static_cast<std::conditional_t<std::is_same_v<T, double>, double, float>>(stored);
      sums.squares += element * element;
#pragma unroll
      for (int j = 0; j < kDigestProjections; ++j) {
        const double term = element * (2 * UnitDraw(ProjectionKey(j), global) - 1);
#pragma unroll
        for (int part = 0; part < kProjectionParts; ++part)
          sums.sketch[j][part] += global % kProjectionParts == part ? term : 0;
      }
    }

    __shared__ DigestSums of_thread[kThreads];
    of_thread[threadIdx.x] = sums;
    __syncthreads();
    if (threadIdx.x != 0) return;
    for (int thread = 1; thread < kThreads; ++thread) sums.Add(of_thread[thread]);
    job.sums[piece] = sums;
  }
};

}  // namespace

Launch Gpu::BindDigest(const DigestJob& job) {
  const auto bind = [&](auto zero) {
    return BindBlocks(*this, DigestPieces<decltype(zero)>{job}, job.pieces());
  };
  return job.dtype == DType::kFloat64 ? bind(double{}) : VisitFloat(job.dtype, bind);
}

}  // namespace shakedown::cuda
