// cublasLtMatmul: the memory that a product touches, and its place on the stream.

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "tests/emulator/cublas/algorithms.h"
#include "tests/emulator/cublas/multiply.h"
#include "tests/emulator/cublas/objects.h"
#include "tests/emulator/device_work.h"
#include "tests/emulator/elements.h"

namespace emulator::cublas {
namespace {

constexpr size_t kWorkspaceAlignment = 256;

struct Range {
  char* begin;
  char* end;
};

// The bytes of one operand, in order, without the gaps between its lines.
struct Footprint {
  std::string name;
  bool written;
  std::vector<Range> ranges;
};

Footprint FootprintOf(const std::string& name, const Matrix& matrix, bool written) {
  const size_t size = ElementSize(matrix.type);
  const int64_t last = matrix.Index(matrix.batches - 1, matrix.rows - 1, matrix.cols - 1);
  RequireDeviceMemory(matrix.data, (last + 1) * size, size, "cublasLtMatmul's " + name);
  const int64_t length = matrix.row_major ? matrix.cols : matrix.rows;
  const int64_t lines = matrix.row_major ? matrix.rows : matrix.cols;
  std::vector<int64_t> starts;
  for (int64_t batch = 0; batch < matrix.batches; ++batch) {
    for (int64_t line = 0; line < lines; ++line) {
      starts.push_back(batch * matrix.batch_stride + line * matrix.ld);
    }
  }
  std::ranges::sort(starts);
  std::vector<Range> ranges;
  for (const int64_t start : starts) {
    char* const begin = static_cast<char*>(matrix.data) + start * size;
    if (ranges.empty() || begin > ranges.back().end) {
      ranges.push_back({begin, begin});
    } else if (written && begin < ranges.back().end) {
      Violation("the batches of cublasLtMatmul's " + name + " overlap");
    }
    ranges.back().end = begin + length * size;
  }
  return {name, written, std::move(ranges)};
}

bool Overlap(const Footprint& one, const Footprint& other) {
  return std::ranges::any_of(one.ranges, [&](const Range& range) {
    const auto next = std::ranges::upper_bound(other.ranges, range.begin, {}, &Range::end);
    return next != other.ranges.end() && std::less()(next->begin, range.end);
  });
}

std::vector<Footprint> Footprints(const Problem& p, bool reads_c, Range workspace) {
  std::vector<Footprint> all = {FootprintOf("A", p.a, false), FootprintOf("B", p.b, false),
                                FootprintOf("D", p.d, true)};
  if (reads_c && p.c.data != p.d.data) all.push_back(FootprintOf("C", p.c, false));
  if (p.HasBias()) all.push_back(FootprintOf("bias", p.bias, false));
  if (p.HasAux()) all.push_back(FootprintOf("aux", p.aux, true));
  if (workspace.begin != workspace.end) all.push_back({"workspace", true, {workspace}});
  for (const Footprint& output : all) {
    for (const Footprint& other : all) {
      if (output.written && &output != &other && Overlap(output, other)) {
        Violation("cublasLtMatmul's " + output.name + " overlaps its " + other.name);
      }
    }
  }
  return all;
}

void Declare(const Footprint& footprint) {
  for (const auto& [begin, end] : footprint.ranges) {
    if (footprint.written) {
      Writes(begin, end - begin);
    } else {
      Reads(begin, end - begin);
    }
  }
}

bool HasValidPointers(const Problem& p, bool reads_c) {
  return p.a.data != nullptr && p.b.data != nullptr && p.d.data != nullptr &&
         (!reads_c || p.c.data != nullptr) && (!p.HasBias() || p.bias.data != nullptr) &&
         (!p.HasAux() || p.aux.data != nullptr) && (p.c.data != p.d.data || p.c == p.d);
}

// The real library would run such a 16-bit matmul several times more slowly, and say nothing.
void RequireTensorCoreAlignment(const Problem& problem) {
  for (const Matrix* const matrix : {&problem.a, &problem.b, &problem.c, &problem.d}) {
    const int64_t size = matrix->type == CUDA_R_32F ? 4 : 2;
    if (((matrix->ld | matrix->batch_stride) * size | reinterpret_cast<intptr_t>(matrix->data)) %
            16 !=
        0)
      Violation(
          "a 16-bit cublasLtMatmul has a pointer, leading dimension or batch stride that is not "
          "16-byte aligned");
  }
}

}  // namespace

extern "C" cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                         const void* alpha, const void* a,
                                         cublasLtMatrixLayout_t a_layout, const void* b,
                                         cublasLtMatrixLayout_t b_layout, const void* beta,
                                         const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                                         cublasLtMatrixLayout_t d_layout,
                                         const cublasLtMatmulAlgo_t* algo, void* workspace,
                                         size_t workspace_size, cudaStream_t stream) {
  if (const auto status = Injected(__func__)) return *status;
  Problem problem;
  if (const auto status =
          ReadProblem(handle, operation, a_layout, b_layout, c_layout, d_layout, problem)) {
    return status;
  }
  if (alpha == nullptr || beta == nullptr) return CUBLAS_STATUS_INVALID_VALUE;
  const auto alpha_value = Load<float>(alpha, 0);
  const auto beta_value = Load<float>(beta, 0);
  problem.a.data = const_cast<void*>(a);
  problem.b.data = const_cast<void*>(b);
  problem.c.data = const_cast<void*>(c);
  problem.d.data = d;
  Algorithm algorithm{};
  if (const auto status = ReadAlgorithm(problem, algo, algorithm)) return status;
  if (!HasValidPointers(problem, beta_value != 0) || workspace_size < algorithm.workspace ||
      (workspace == nullptr && workspace_size != 0) ||
      reinterpret_cast<uintptr_t>(workspace) % kWorkspaceAlignment != 0) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (!IsAlignedFor(algorithm, problem)) return CUBLAS_STATUS_NOT_SUPPORTED;
  if (problem.a.type != CUDA_R_32F && !std::getenv("EMULATOR_SLOW_GEMMS"))
    RequireTensorCoreAlignment(problem);
  if (workspace_size != 0) {
    RequireDeviceMemory(workspace, workspace_size, 1, "cublasLtMatmul's workspace");
  }
  char* const scratch = static_cast<char*>(workspace);
  auto footprints = Footprints(problem, beta_value != 0, {scratch, scratch + algorithm.workspace});
  const cudaError_t error = Enqueue(stream, __func__, [=, touched = std::move(footprints)] {
    std::ranges::for_each(touched, Declare);
    // All ones is a NaN in each floating-point type.
    if (algorithm.workspace != 0) std::memset(scratch, 0xff, algorithm.workspace);
    Multiply(problem, alpha_value, beta_value, algorithm.splits);
    return true;
  });
  return error == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

}  // namespace emulator::cublas
