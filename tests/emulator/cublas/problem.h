#pragma once

// A matmul as its descriptors state it, checked against the manual.

#include <cublasLt.h>

#include <cstdint>

namespace emulator::cublas {

// Sizes and strides count elements. A transposition is already applied to them.
struct Matrix {
  cudaDataType type = CUDA_R_32F;
  int64_t rows = 0;
  int64_t cols = 0;
  bool row_major = false;
  int64_t ld = 0;
  int64_t batches = 1;
  int64_t batch_stride = 0;
  void* data = nullptr;

  int64_t Index(int64_t batch, int64_t row, int64_t col) const {
    return batch * batch_stride + (row_major ? row * ld + col : col * ld + row);
  }
  bool operator==(const Matrix&) const = default;
};

// D = activation(alpha * A * B + beta * C + bias), and aux is the activation's input.
struct Problem {
  Matrix a, b, c, d, bias, aux;
  bool tf32 = false;
  int64_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;

  bool HasBias() const { return (epilogue & CUBLASLT_EPILOGUE_BIAS) != 0; }
  bool HasRelu() const { return (epilogue & CUBLASLT_EPILOGUE_RELU) != 0; }
  bool HasGelu() const { return (epilogue & CUBLASLT_EPILOGUE_GELU) != 0; }
  bool HasAux() const { return (epilogue & ~CUBLASLT_EPILOGUE_BIAS) == CUBLASLT_EPILOGUE_GELU_AUX; }
};

// Fills in everything but the addresses of A, B, C and D.
cublasStatus_t ReadProblem(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                           cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                           cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d, Problem& problem);

// A hash of everything but addresses.
uint64_t Fingerprint(const Problem& problem);

}  // namespace emulator::cublas
