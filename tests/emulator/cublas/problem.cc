#include "tests/emulator/cublas/problem.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <utility>

#include "tests/emulator/cublas/objects.h"

namespace emulator::cublas {
namespace {

constexpr cublasStatus_t kFine = CUBLAS_STATUS_SUCCESS;
constexpr cublasStatus_t kInvalid = CUBLAS_STATUS_INVALID_VALUE;
constexpr cublasStatus_t kUnsupported = CUBLAS_STATUS_NOT_SUPPORTED;

template <typename... Choices>
bool IsAnyOf(int64_t value, Choices... choices) {
  return ((value == choices) || ...);
}

cublasStatus_t ReadMatrix(cublasLtMatrixLayout_t layout, int64_t transform, bool may_broadcast,
                          Matrix& matrix) {
  const Attributes* const attributes = Find(layout, Kind::kLayout);
  if (attributes == nullptr) return kInvalid;
  const auto get = [&](int name) { return attributes->at(name).value; };
  const int64_t type = get(CUBLASLT_MATRIX_LAYOUT_TYPE);
  const int64_t order = get(CUBLASLT_MATRIX_LAYOUT_ORDER);
  if (!IsAnyOf(type, CUDA_R_32F, CUDA_R_16BF, CUDA_R_16F) ||
      !IsAnyOf(order, CUBLASLT_ORDER_COL, CUBLASLT_ORDER_ROW) ||
      get(CUBLASLT_MATRIX_LAYOUT_PLANE_OFFSET) != 0 ||
      get(CUBLASLT_MATRIX_LAYOUT_BATCH_MODE) != CUBLASLT_BATCH_MODE_STRIDED) {
    return kUnsupported;
  }
  matrix = {.type = static_cast<cudaDataType>(type),
            .rows = get(CUBLASLT_MATRIX_LAYOUT_ROWS),
            .cols = get(CUBLASLT_MATRIX_LAYOUT_COLS),
            .row_major = order == CUBLASLT_ORDER_ROW,
            .ld = get(CUBLASLT_MATRIX_LAYOUT_LD),
            .batches = get(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT),
            .batch_stride = get(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)};
  const bool lines_overlap = matrix.ld < (matrix.row_major ? matrix.cols : matrix.rows);
  if (std::min({matrix.rows, matrix.cols, matrix.batches}) < 1 ||
      (lines_overlap && !(may_broadcast && matrix.ld == 0)) ||
      !IsAnyOf(transform, CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C)) {
    return kInvalid;
  }
  if (std::max({matrix.rows, matrix.cols, matrix.ld}) > std::numeric_limits<int32_t>::max() ||
      matrix.batch_stride < 0) {
    return kUnsupported;
  }
  if (transform != CUBLAS_OP_N) {
    std::swap(matrix.rows, matrix.cols);
    matrix.row_major = !matrix.row_major;
  }
  return kFine;
}

cublasStatus_t CheckShapes(const Problem& p) {
  const bool multiply = p.a.rows == p.d.rows && p.b.cols == p.d.cols && p.a.cols == p.b.rows;
  const bool add = p.c.rows == p.d.rows && p.c.cols == p.d.cols && p.c.row_major == p.d.row_major;
  const bool batches =
      p.a.batches == p.d.batches && p.b.batches == p.d.batches && p.c.batches == p.d.batches;
  return multiply && add && batches ? kFine : kInvalid;
}

cublasStatus_t ReadArithmetic(const Attributes& operation, Problem& p) {
  const auto get = [&](int name) { return operation.at(name).value; };
  // These are for 8-bit and narrower types only.
  for (const int name :
       {CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER,
        CUBLASLT_MATMUL_DESC_C_SCALE_POINTER, CUBLASLT_MATMUL_DESC_D_SCALE_POINTER,
        CUBLASLT_MATMUL_DESC_D_OUT_SCALE_POINTER, CUBLASLT_MATMUL_DESC_AMAX_D_POINTER,
        CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_SCALE_POINTER,
        CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_AMAX_POINTER, CUBLASLT_MATMUL_DESC_FAST_ACCUM}) {
    if (get(name) != 0) return kInvalid;
  }
  const int64_t compute = get(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE);
  p.tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  const bool types = p.a.type == p.b.type && p.c.type == p.d.type &&
                     IsAnyOf(p.d.type, p.a.type, CUDA_R_32F) &&
                     (p.tf32 ? p.a.type == CUDA_R_32F
                             : IsAnyOf(compute, CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_PEDANTIC));
  const bool modes = get(CUBLASLT_MATMUL_DESC_SCALE_TYPE) == CUDA_R_32F &&
                     get(CUBLASLT_MATMUL_DESC_POINTER_MODE) == CUBLASLT_POINTER_MODE_HOST &&
                     get(CUBLASLT_MATMUL_DESC_TRANSC) == CUBLAS_OP_N &&
                     get(CUBLASLT_MATMUL_DESC_FILL_MODE) == CUBLAS_FILL_MODE_FULL;
  return types && modes ? kFine : kUnsupported;
}

cublasStatus_t ReadEpilogue(const Attributes& operation, Problem& p) {
  const auto get = [&](int name) { return operation.at(name).value; };
  p.epilogue = get(CUBLASLT_MATMUL_DESC_EPILOGUE);
  if (p.epilogue == CUBLASLT_EPILOGUE_DEFAULT) return kFine;
  if (p.d.row_major ||
      !IsAnyOf(p.epilogue, CUBLASLT_EPILOGUE_BIAS, CUBLASLT_EPILOGUE_RELU,
               CUBLASLT_EPILOGUE_RELU_BIAS, CUBLASLT_EPILOGUE_GELU, CUBLASLT_EPILOGUE_GELU_BIAS,
               CUBLASLT_EPILOGUE_GELU_AUX, CUBLASLT_EPILOGUE_GELU_AUX_BIAS)) {
    return kUnsupported;
  }
  if (p.HasBias()) {
    p.bias = p.d;
    p.bias.ld = 0;
    p.bias.batch_stride = get(CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE);
    p.bias.data = std::bit_cast<void*>(get(CUBLASLT_MATMUL_DESC_BIAS_POINTER));
    if (!IsAnyOf(get(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE), -1, p.d.type) ||
        p.bias.batch_stride < 0) {
      return kInvalid;
    }
  }
  if (p.HasAux()) {
    p.aux = p.d;
    p.aux.ld = get(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD);
    p.aux.batch_stride = get(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_BATCH_STRIDE);
    p.aux.data = std::bit_cast<void*>(get(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER));
    if (!IsAnyOf(get(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_DATA_TYPE), -1, p.d.type) ||
        p.aux.ld < p.d.rows || p.aux.ld % 8 != 0 || p.aux.batch_stride < 0 ||
        p.aux.batch_stride % 8 != 0) {
      return kInvalid;
    }
  }
  return kFine;
}

}  // namespace

cublasStatus_t ReadProblem(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                           cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                           cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d, Problem& problem) {
  if (!IsInitialized(handle)) return CUBLAS_STATUS_NOT_INITIALIZED;
  const Attributes* const attributes = Find(operation, Kind::kOperation);
  if (attributes == nullptr) return kInvalid;
  const std::array statuses = {
      ReadMatrix(a, attributes->at(CUBLASLT_MATMUL_DESC_TRANSA).value, false, problem.a),
      ReadMatrix(b, attributes->at(CUBLASLT_MATMUL_DESC_TRANSB).value, false, problem.b),
      ReadMatrix(c != nullptr ? c : d, CUBLAS_OP_N, true, problem.c),
      ReadMatrix(d, CUBLAS_OP_N, false, problem.d),
      CheckShapes(problem),
      ReadArithmetic(*attributes, problem),
      ReadEpilogue(*attributes, problem)};
  for (const cublasStatus_t status : statuses) {
    if (status != kFine) return status;
  }
  return kFine;
}

uint64_t Fingerprint(const Problem& p) {
  uint64_t hash = p.epilogue * 2 + p.tf32;
  for (const Matrix& m : {p.a, p.b, p.c, p.d, p.bias, p.aux}) {
    for (const int64_t field :
         {int64_t{m.type}, m.rows, m.cols, int64_t{m.row_major}, m.ld, m.batches, m.batch_stride}) {
      hash = std::rotl(hash * 0x9e3779b97f4a7c15, 29) ^ field;
    }
  }
  return hash;
}

}  // namespace emulator::cublas
