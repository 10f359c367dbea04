#include "runtime/digest.h"

#include <algorithm>

#include "graph/half_float.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/random_fill.h"
#include "runtime/parallel.h"

namespace shakedown {
namespace {

constexpr int64_t kBlock = 1024;

double ElementOf(const DigestJob& job, int64_t index) {
  if (job.dtype == DType::kFloat32) return reinterpret_cast<const float*>(job.data)[index];
  if (job.dtype == DType::kFloat64) return reinterpret_cast<const double*>(job.data)[index];
  return ToFloat(reinterpret_cast<const uint16_t*>(job.data)[index], job.dtype);
}

DigestSums DigestRange(const DigestJob& job, int64_t begin, int64_t end) {
  DigestSums sums{};
  std::array<double, kBlock> elements{};
  std::array<float, kBlock> direction{};
  while (begin < end) {
    const ShardIndex::Run run = job.index.RunAt(begin);
    const int64_t count = std::min({kBlock - kProjectionParts, end - begin, run.length});
    if (run.global != ShardIndex::kPadding) {
      // The block starts at a multiple of the parts in the global tensor, with zeros around the
      // run.
      const int64_t lead = run.global % kProjectionParts;
      const int64_t padded = RoundUp(lead + count, kProjectionParts);
      std::fill_n(elements.begin(), padded, 0);
      for (int64_t i = 0; i < count; ++i) elements[lead + i] = ElementOf(job, begin + i);
      for (int64_t i = 0; i < padded; ++i) sums.squares += elements[i] * elements[i];
      for (int j = 0; j < kDigestProjections; ++j) {
        FillUniform(ProjectionKey(j), run.global - lead, -1, 1, std::span(direction).first(padded));
        std::array<double, kProjectionParts> parts = sums.sketch[j];
        for (int64_t i = 0; i < padded; i += kProjectionParts) {
#pragma omp simd
          for (int k = 0; k < kProjectionParts; ++k) parts[k] += elements[i + k] * direction[i + k];
        }
        sums.sketch[j] = parts;
      }
    }
    begin += count;
  }
  return sums;
}

}  // namespace

Launch CpuDevice::BindDigest(const DigestJob& job) {
  return [job] {
    if (*job.armed == 0) return;
    ParallelFor(job.pieces(), 1, [&](int64_t first, int64_t last) {
      for (auto piece = static_cast<int>(first); piece < last; ++piece)
        job.sums[piece] = DigestRange(job, job.StartOf(piece), job.StartOf(piece + 1));
    });
  };
}

}  // namespace shakedown
