#include "tests/emulator/cublas/algorithms.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <string>
#include <vector>

#include "tests/emulator/cublas/objects.h"
#include "tests/emulator/elements.h"

namespace emulator::cublas {
namespace {

struct Preferences {
  uint64_t workspace = 0;
  bool may_reduce_in_workspace = true;
  std::array<uint64_t, 4> alignments = {256, 256, 256, 256};
};

// The first needs workspace, so that a caller who takes the best one must supply it.
constexpr struct {
  uint64_t workspace;
  int64_t splits;
} kKernels[] = {{16 << 10, 2}, {0, 1}, {256 << 10, 4}, {0, 3}, {64 << 20, 8}};

bool IsRefused(const std::string& what) {
  const char* const list = std::getenv("EMULATOR_REFUSE");
  return list != nullptr &&
         ("," + std::string(list) + ",").find("," + what + ",") != std::string::npos;
}

uint32_t AlignmentOf(uint64_t address) { return 1u << std::countr_zero(address | 256); }
uint32_t AlignmentOf(const Matrix& matrix) {
  return AlignmentOf(reinterpret_cast<uintptr_t>(matrix.data));
}

std::array<const Matrix*, 6> Operands(const Problem& p) {
  return {&p.a, &p.b, &p.c, &p.d, &p.bias, &p.aux};
}

std::vector<Algorithm> Search(const Problem& problem, const Preferences& preferences) {
  if (IsRefused("cublas") ||
      (IsRefused("epilogue") && problem.epilogue != CUBLASLT_EPILOGUE_DEFAULT)) {
    return {};
  }
  std::array<uint32_t, 6> alignments{};
  for (size_t i = 0; i < alignments.size(); ++i) {
    const Matrix& matrix = *Operands(problem)[i];
    alignments[i] = i < preferences.alignments.size() ? AlignmentOf(preferences.alignments[i])
                                                      : AlignmentOf(matrix);
    if (alignments[i] < ElementSize(matrix.type)) return {};
  }
  std::vector<Algorithm> found;
  for (const auto& [workspace, splits] : kKernels) {
    if (workspace <= (preferences.may_reduce_in_workspace ? preferences.workspace : 0)) {
      found.push_back({Fingerprint(problem), workspace, splits, alignments});
    }
  }
  return found;
}

Preferences ReadPreferences(const Attributes& attributes) {
  const auto get = [&](int name) { return static_cast<uint64_t>(attributes.at(name).value); };
  return {.workspace = get(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES),
          .may_reduce_in_workspace = (get(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) &
                                      CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) != 0,
          .alignments = {get(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES),
                         get(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES),
                         get(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES),
                         get(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)}};
}

void Describe(const Algorithm& algorithm, cublasLtMatmulHeuristicResult_t& result) {
  result.workspaceSize = algorithm.workspace;
  result.state = CUBLAS_STATUS_SUCCESS;
  result.wavesCount = 1;
}

}  // namespace

cublasStatus_t ReadAlgorithm(const Problem& problem, const cublasLtMatmulAlgo_t* algo,
                             Algorithm& algorithm) {
  if (algo == nullptr) {
    const std::vector<Algorithm> found = Search(problem, {});
    if (found.empty()) return CUBLAS_STATUS_NOT_SUPPORTED;
    algorithm = found.front();
    return CUBLAS_STATUS_SUCCESS;
  }
  algorithm = std::bit_cast<Algorithm>(*algo);
  return algorithm.fingerprint == Fingerprint(problem) ? CUBLAS_STATUS_SUCCESS
                                                       : CUBLAS_STATUS_INVALID_VALUE;
}

bool IsAlignedFor(const Algorithm& algorithm, const Problem& problem) {
  return std::ranges::equal(
      Operands(problem), algorithm.alignments,
      [](const Matrix* matrix, uint32_t needed) { return AlignmentOf(*matrix) >= needed; });
}

extern "C" {

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int requested,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* returned) {
  if (const auto status = Injected(__func__)) return *status;
  const Attributes* const attributes = Find(preference, Kind::kPreference);
  if (attributes == nullptr || requested <= 0 || results == nullptr || returned == nullptr) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  *returned = 0;
  std::fill_n(results, requested,
              cublasLtMatmulHeuristicResult_t{.state = CUBLAS_STATUS_NOT_INITIALIZED});
  Problem problem;
  if (const auto status = ReadProblem(handle, operation, a, b, c, d, problem)) return status;
  if (attributes->at(CUBLASLT_MATMUL_PREF_SEARCH_MODE).value != CUBLASLT_SEARCH_BEST_FIT) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  const std::vector<Algorithm> found = Search(problem, ReadPreferences(*attributes));
  *returned = std::min(requested, static_cast<int>(found.size()));
  for (int i = 0; i < *returned; ++i) {
    results[i].algo = std::bit_cast<cublasLtMatmulAlgo_t>(found[i]);
    Describe(found[i], results[i]);
  }
  return found.empty() ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                       cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                       cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                       const cublasLtMatmulAlgo_t* algo,
                                       cublasLtMatmulHeuristicResult_t* result) {
  if (const auto status = Injected(__func__)) return *status;
  if (algo == nullptr || result == nullptr) return CUBLAS_STATUS_INVALID_VALUE;
  Problem problem;
  if (const auto status = ReadProblem(handle, operation, a, b, c, d, problem)) return status;
  Algorithm algorithm{};
  if (const auto status = ReadAlgorithm(problem, algo, algorithm)) return status;
  Describe(algorithm, *result);
  return CUBLAS_STATUS_SUCCESS;
}

}  // extern "C"

}  // namespace emulator::cublas
