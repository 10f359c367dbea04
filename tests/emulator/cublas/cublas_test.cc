#include <cublasLt.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <utility>
#include <vector>

#include "tests/emulator/elements.h"

namespace emulator {
namespace {

using Floats = std::vector<float>;
constexpr cublasStatus_t kFine = CUBLAS_STATUS_SUCCESS;
constexpr cublasStatus_t kInvalid = CUBLAS_STATUS_INVALID_VALUE;
constexpr cublasStatus_t kUnsupported = CUBLAS_STATUS_NOT_SUPPORTED;
constexpr size_t kWorkspace = 1 << 20;

struct Operand {
  cublasLtMatrixLayout_t layout = nullptr;
  char* data = nullptr;
  cudaDataType type = CUDA_R_32F;
  size_t count = 0;
};

template <typename T>
void Set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name, T value) {
  ASSERT_EQ(cublasLtMatmulDescSetAttribute(operation, name, &value, sizeof(T)), kFine);
}
template <typename T>
void Set(const Operand& operand, cublasLtMatrixLayoutAttribute_t name, T value) {
  ASSERT_EQ(cublasLtMatrixLayoutSetAttribute(operand.layout, name, &value, sizeof(T)), kFine);
}
template <typename T>
void Set(cublasLtMatmulPreference_t wish, cublasLtMatmulPreferenceAttributes_t name, T value) {
  ASSERT_EQ(cublasLtMatmulPreferenceSetAttribute(wish, name, &value, sizeof(T)), kFine);
}

// Starts as the product of two 2 x 2 matrices, which is {23, 34, 31, 46}.
class Cublas : public testing::Test {
 protected:
  void SetUp() override {
    setenv("EMULATOR_SLOW_GEMMS", "1", 1);
    ASSERT_EQ(cublasLtCreate(&handle), kFine);
    cudaStreamCreate(&stream);
    workspace = Make(1, 1, Floats(kWorkspace / 4)).data;
    Reset();
  }

  void TearDown() override {
    unsetenv("EMULATOR_REFUSE");
    cublasLtMatmulDescDestroy(operation);
    cublasLtMatmulPreferenceDestroy(preference);
    for (const Operand& operand : made) {
      cublasLtMatrixLayoutDestroy(operand.layout);
      cudaFree(operand.data);
    }
    cudaStreamDestroy(stream);
    cublasLtDestroy(handle);
  }

  void Reset() {
    cublasLtMatmulDescDestroy(operation);
    cublasLtMatmulPreferenceDestroy(preference);
    cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatmulPreferenceCreate(&preference);
    Set(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspace);
    a = Make(2, 2, {1, 2, 3, 4});
    b = Make(2, 2, {5, 6, 7, 8});
    c = d = Make(2, 2, Floats(4, NAN));
  }

  Operand Make(int rows, int cols, const Floats& values, cudaDataType type = CUDA_R_32F) {
    Operand operand{.type = type, .count = values.size()};
    cublasLtMatrixLayoutCreate(&operand.layout, type, rows, cols, rows);
    std::vector<char> bytes(values.size() * ElementSize(type));
    for (size_t i = 0; i < values.size(); ++i) StoreFloat(type, bytes.data(), i, values[i]);
    cudaMalloc(reinterpret_cast<void**>(&operand.data), bytes.size());
    cudaMemcpy(operand.data, bytes.data(), bytes.size(), cudaMemcpyHostToDevice);
    cudaDeviceSynchronize();
    return made.emplace_back(operand);
  }

  static Floats Values(const Operand& operand) {
    std::vector<char> bytes(operand.count * ElementSize(operand.type));
    cudaDeviceSynchronize();
    cudaMemcpy(bytes.data(), operand.data, bytes.size(), cudaMemcpyDeviceToHost);
    Floats values(operand.count);
    for (size_t i = 0; i < values.size(); ++i) values[i] = LoadFloat(operand.type, bytes.data(), i);
    return values;
  }

  cublasStatus_t Search() {
    return cublasLtMatmulAlgoGetHeuristic(handle, operation, a.layout, b.layout, c.layout, d.layout,
                                          preference, results.size(), results.data(), &found);
  }

  cublasStatus_t Launch(int choice = 0, size_t workspace_size = kWorkspace) {
    return cublasLtMatmul(handle, operation, &alpha, a.data, a.layout, b.data, b.layout, &beta,
                          c.data, c.layout, d.data, d.layout, &results[choice].algo, workspace,
                          workspace_size, stream);
  }

  Floats Product() {
    EXPECT_EQ(Search(), kFine);
    EXPECT_EQ(Launch(), kFine);
    return Values(d);
  }

  cublasLtHandle_t handle = nullptr;
  cudaStream_t stream = nullptr;
  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatmulPreference_t preference = nullptr;
  Operand a, b, c, d;
  float alpha = 1;
  float beta = 0;
  char* workspace = nullptr;
  std::array<cublasLtMatmulHeuristicResult_t, 8> results{};
  int found = -1;
  std::vector<Operand> made;
};

TEST(Elements, SixteenBitTypesRoundToEven) {
  EXPECT_EQ(BFloat16(257.0f).bits, 0x4380);
  EXPECT_EQ(BFloat16(259.0f).bits, 0x4382);
  EXPECT_EQ(Half(2049.0f).bits, 0x6800);
  EXPECT_EQ(Half(2051.0f).bits, 0x6802);
  EXPECT_EQ(Half(-0x1p-24f).bits, 0x8001);
  EXPECT_EQ(static_cast<float>(Half(65519.0f)), 65504);
  EXPECT_EQ(static_cast<float>(Half(65520.0f)), INFINITY);
  EXPECT_EQ(static_cast<float>(Half(0x1p-20f)), 0x1p-20f);
  EXPECT_TRUE(std::isnan(static_cast<float>(Half(NAN))));
}

TEST_F(Cublas, AttributesHaveSizes) {
  int64_t wide = 0;
  size_t size = 0;
  EXPECT_EQ(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &wide, 8),
            kInvalid);
  cublasLtMatrixLayoutGetAttribute(a.layout, CUBLASLT_MATRIX_LAYOUT_LD, nullptr, 0, &size);
  cublasLtMatrixLayoutGetAttribute(a.layout, CUBLASLT_MATRIX_LAYOUT_LD, &wide, size, nullptr);
  EXPECT_EQ(wide, 2);
}

TEST_F(Cublas, MultipliesEachTypeCombination) {
  for (const cudaDataType in : {CUDA_R_32F, CUDA_R_16BF, CUDA_R_16F}) {
    for (const cudaDataType out : {in, CUDA_R_32F}) {
      a = Make(2, 2, {1, 2, 3, 4}, in);
      b = Make(2, 2, {5, 6, 7, 8}, in);
      c = d = Make(2, 2, Floats(4, NAN), out);
      EXPECT_EQ(Product(), (Floats{23, 34, 31, 46}));
    }
  }
}

TEST_F(Cublas, EachAlgorithmMatchesLoopsOnTransposedPaddedBatches) {
  constexpr int kM = 19, kN = 3, kK = 7, kLd = 9;
  Floats left(2 * kM * kLd), right(kK * kN), expected(2 * kM * kN);
  for (size_t i = 0; i < left.size(); ++i) left[i] = static_cast<float>(i % 11) - 5;
  for (size_t i = 0; i < right.size(); ++i) right[i] = static_cast<float>(i % 5) - 1;
  for (int i = 0; i < 2 * kM * kN; ++i) {
    for (int k = 0; k < kK; ++k) expected[i] += left[i / kN * kLd + k] * right[k * kN + i % kN];
  }
  a = Make(kK, kM, left);
  b = Make(kN, kK, right);
  c = d = Make(kM, kN, Floats(expected.size()));
  Set(operation, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  Set(operation, CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_T);
  Set<int64_t>(a, CUBLASLT_MATRIX_LAYOUT_LD, kLd);
  Set<int64_t>(a, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, kM * kLd);
  Set(d, CUBLASLT_MATRIX_LAYOUT_ORDER, CUBLASLT_ORDER_ROW);
  Set<int64_t>(d, CUBLASLT_MATRIX_LAYOUT_LD, kN);
  for (const Operand& each : {a, b, d}) Set(each, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 2);
  EXPECT_DEATH(Product(), "batches of cublasLtMatmul's D overlap");
  Set<int64_t>(d, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, kM * kN);
  ASSERT_EQ(Search(), kFine);
  ASSERT_EQ(found, 4);
  for (int i = 0; i < found; ++i) {
    cudaMemsetAsync(d.data, 0, d.count * 4, stream);
    ASSERT_EQ(Launch(i), kFine);
    EXPECT_EQ(Values(d), expected);
  }
}

TEST_F(Cublas, AMisalignedHalfPrecisionMatmulIsAViolation) {
  unsetenv("EMULATOR_SLOW_GEMMS");
  a = b = Make(8, 8, Floats(64, 1), CUDA_R_16BF);
  c = d = Make(8, 8, Floats(64, NAN), CUDA_R_16BF);
  EXPECT_EQ(Product(), Floats(64, 8));
  a = Make(8, 7, Floats(56, 1), CUDA_R_16BF);
  b = Make(7, 8, Floats(56, 1), CUDA_R_16BF);
  EXPECT_DEATH(Product(), "not 16-byte aligned");
}

TEST_F(Cublas, Tf32RoundsTheInputs) {
  a = Make(2, 2, {1 + 0x1p-12f, 1 + 0x3p-12f, 0, 0});
  b = Make(2, 2, {1, 0, 0, 0});
  EXPECT_EQ(Product(), (Floats{1 + 0x1p-12f, 1 + 0x3p-12f, 0, 0}));
  Set(operation, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, CUBLAS_COMPUTE_32F_FAST_TF32);
  EXPECT_EQ(Product(), (Floats{1, 1 + 0x1p-10f, 0, 0}));
}

TEST_F(Cublas, Epilogues) {
  Set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_RELU_BIAS);
  ASSERT_EQ(Search(), kFine);
  EXPECT_EQ(Launch(), kInvalid);
  Set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, Make(1, 1, {0}).data);
  EXPECT_DEATH(Launch(), "bias");
  Set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, Make(3, 1, {0, -24, -32}).data + 4);
  EXPECT_EQ(Launch(), kUnsupported);
  EXPECT_EQ(Product(), (Floats{0, 2, 7, 14}));

  const Operand aux = Make(2, 2, Floats(10));
  Set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_GELU_AUX_BIAS);
  Set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, aux.data);
  Set<int64_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, 2);
  EXPECT_EQ(Search(), kInvalid);
  Set<int64_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, 8);
  EXPECT_NEAR(Product()[0], -0.158808, 1e-6);
  EXPECT_EQ(Values(aux), (Floats{-1, 2, 0, 0, 0, 0, 0, 0, 7, 14}));

  Set(operation, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, CUDA_R_16BF);
  EXPECT_EQ(Search(), kInvalid);
  Set(d, CUBLASLT_MATRIX_LAYOUT_ORDER, CUBLASLT_ORDER_ROW);
  EXPECT_EQ(Search(), kUnsupported);
}

TEST_F(Cublas, RefusesWhatTheManualForbids) {
  const std::pair<cublasStatus_t, std::function<void()>> faults[] = {
      {kInvalid, [&] { Set<int64_t>(a, CUBLASLT_MATRIX_LAYOUT_LD, 1); }},
      {kInvalid, [&] { Set<int64_t>(a, CUBLASLT_MATRIX_LAYOUT_COLS, 3); }},
      {kInvalid, [&] { Set(d, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 2); }},
      {kUnsupported, [&] { Set(a, CUBLASLT_MATRIX_LAYOUT_TYPE, CUDA_R_16BF); }},
      {kUnsupported, [&] { Set(d, CUBLASLT_MATRIX_LAYOUT_TYPE, CUDA_R_16BF); }},
      {kUnsupported, [&] { Set(operation, CUBLASLT_MATMUL_DESC_SCALE_TYPE, CUDA_R_16BF); }},
      {kUnsupported, [&] { Set(operation, CUBLASLT_MATMUL_DESC_TRANSC, CUBLAS_OP_T); }},
      {kUnsupported,
       [&] { Set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_DGELU); }},
      {kUnsupported, [&] { Set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 2); }},
      {kUnsupported, [&] { setenv("EMULATOR_REFUSE", "cudnn,cublas", 1); }}};
  for (const auto& [status, fault] : faults) {
    Reset();
    fault();
    EXPECT_EQ(Search(), status);
    EXPECT_EQ(found, 0);
  }
  setenv("EMULATOR_REFUSE", "epilogue", 1);
  EXPECT_EQ(Search(), kFine);
  Set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_GELU);
  EXPECT_EQ(Search(), kUnsupported);
}

TEST_F(Cublas, AnAlgorithmNeedsWhatItWasChosenFor) {
  ASSERT_EQ(Search(), kFine);
  EXPECT_EQ(Launch(0, results[0].workspaceSize - 1), kInvalid);
  a = Make(2, 2, {0, 1, 2, 3, 4});
  a.data += 4;
  EXPECT_EQ(Launch(), kUnsupported);
  Set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 4);
  EXPECT_EQ(Product(), (Floats{23, 34, 31, 46}));
  EXPECT_TRUE(std::isnan(Values({.data = workspace, .count = 1})[0]));
  const auto check = [&] {
    return cublasLtMatmulAlgoCheck(handle, operation, a.layout, b.layout, c.layout, d.layout,
                                   &results[0].algo, &results[1]);
  };
  EXPECT_EQ(check(), kFine);
  Set(operation, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  EXPECT_EQ(check(), kInvalid);
  EXPECT_EQ(Launch(), kInvalid);
  Set<size_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 0);
  ASSERT_EQ(Search(), kFine);
  EXPECT_EQ(Launch(0, 0), kFine);
  workspace += 128;
  EXPECT_EQ(Launch(0, 128), kInvalid);
}

TEST_F(Cublas, WrongMemoryIsAViolation) {
  Set<int64_t>(b, CUBLASLT_MATRIX_LAYOUT_LD, 3);
  EXPECT_DEATH(Product(), "cublasLtMatmul's B");
  Reset();
  d = a;
  EXPECT_DEATH(Product(), "D overlaps its A");
}

TEST_F(Cublas, AGraphKeepsTheScalarsOfItsCapture) {
  c = d = Make(2, 2, {1, 1, 1, 1});
  alpha = 2;
  beta = 1;
  ASSERT_EQ(Search(), kFine);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  EXPECT_EQ(Launch(), kFine);
  ASSERT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
  alpha = beta = 0;
  cudaGraphInstantiate(&executable, graph, 0);
  for (int i = 0; i < 2; ++i) cudaGraphLaunch(executable, stream);
  EXPECT_EQ(Values(d), (Floats{93, 137, 125, 185}));
  cudaGraphExecDestroy(executable);
  cudaGraphDestroy(graph);

  cublasLtHandle_t late = nullptr;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  EXPECT_EQ(cublasLtCreate(&late), CUBLAS_STATUS_NOT_INITIALIZED);
  EXPECT_NE(cudaStreamEndCapture(stream, &graph), cudaSuccess);
}

}  // namespace
}  // namespace emulator
