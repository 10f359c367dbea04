#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>
#include <vector>

namespace {

using Desc = cudnnBackendDescriptor_t;
using Dims = std::vector<int64_t>;
using Floats = std::vector<float>;
using Name = cudnnBackendAttributeName_t;

constexpr int64_t kTensorCoreEngine = 0;
constexpr int64_t kPlainEngine = 1;

class Cudnn : public testing::Test {
 protected:
  void SetUp() override {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    ASSERT_EQ(cudnnCreate(&handle_), CUDNN_STATUS_SUCCESS);
  }

  void TearDown() override {
    for (void* buffer : buffers_) cudaFree(buffer);
    for (Desc descriptor : descriptors_) cudnnBackendDestroyDescriptor(descriptor);
    cudnnDestroy(handle_);
  }

  Desc New(cudnnBackendDescriptorType_t type) {
    EXPECT_EQ(cudnnBackendCreateDescriptor(type, &descriptors_.emplace_back()),
              CUDNN_STATUS_SUCCESS);
    return descriptors_.back();
  }

  template <typename T>
  static void Set(Desc descriptor, Name name, cudnnBackendAttributeType_t type,
                  const std::vector<T>& list) {
    EXPECT_EQ(cudnnBackendSetAttribute(descriptor, name, type, std::ssize(list), list.data()),
              CUDNN_STATUS_SUCCESS);
  }
  static void Set(Desc descriptor, Name name, const Dims& list) {
    Set(descriptor, name, CUDNN_TYPE_INT64, list);
  }
  static void Set(Desc descriptor, Name name, Desc child) {
    Set(descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::vector{child});
  }

  static Desc Finalized(Desc descriptor) {
    EXPECT_EQ(cudnnBackendFinalize(descriptor), CUDNN_STATUS_SUCCESS);
    return descriptor;
  }

  Desc Tensor(int64_t uid, const Dims& dims, cudnnDataType_t type = CUDNN_DATA_FLOAT,
              int64_t row_gap = 0) {
    Desc tensor = New(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    const int64_t row = dims[3] + row_gap;
    Set(tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID, Dims{uid});
    Set(tensor, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, std::vector{type});
    Set(tensor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Dims{16});
    Set(tensor, CUDNN_ATTR_TENSOR_DIMENSIONS, dims);
    Set(tensor, CUDNN_ATTR_TENSOR_STRIDES, Dims{dims[1] * dims[2] * row, dims[2] * row, row, 1});
    return Finalized(tensor);
  }

  // Not finalised. A 2x3 image with one more column on its left, under a 2x2 filter.
  Desc Convolution(const Dims& output = {1, 1, 1, 3}) {
    Desc c = New(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    Set(c, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, std::vector{CUDNN_DATA_FLOAT});
    Set(c, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
        std::vector{CUDNN_CROSS_CORRELATION});
    Set(c, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Dims{2});
    Set(c, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, Dims{0, 1});
    Set(c, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, Dims{0, 0});
    Set(c, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, Dims{1, 1});
    Set(c, CUDNN_ATTR_CONVOLUTION_DILATIONS, Dims{1, 1});
    Desc op = New(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
    Set(op, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, Finalized(c));
    Set(op, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, Tensor(1, {1, 1, 2, 3}));
    Set(op, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, Tensor(2, {1, 1, 2, 2}));
    Set(op, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, Tensor(3, output));
    return op;
  }

  // Not finalised.
  Desc Engine(Desc op, int64_t index) {
    Desc graph = New(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    Set(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, Finalized(op));
    Set(graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, std::vector{handle_});
    Desc engine = New(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    Set(engine, CUDNN_ATTR_ENGINE_OPERATION_GRAPH, Finalized(graph));
    Set(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, Dims{index});
    return engine;
  }

  cudnnStatus_t AttentionSupport(cudnnDataType_t type, int64_t head_size, int64_t row_gap,
                                 cudnnDataType_t statistics = CUDNN_DATA_FLOAT) {
    Desc op = New(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR);
    for (const Name name :
         {CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC,
          CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC}) {
      Set(op, name, Tensor(name, {1, 2, 4, head_size}, type, row_gap));
    }
    Set(op, CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC, Tensor(1, {1, 2, 4, 1}, statistics));
    return cudnnBackendFinalize(Engine(op, 0));
  }

  float* Upload(const Floats& values) {
    const size_t bytes = values.size() * sizeof(float);
    EXPECT_EQ(cudaMalloc(&buffers_.emplace_back(), bytes), cudaSuccess);
    EXPECT_EQ(cudaMemcpy(buffers_.back(), values.data(), bytes, cudaMemcpyHostToDevice),
              cudaSuccess);
    return static_cast<float*>(buffers_.back());
  }
  float* Zeros(size_t count) { return Upload(Floats(count)); }

  // The pointers get the UIDs 1, 2 and so on.
  cudnnStatus_t Convolve(const std::vector<float*>& pointers, int64_t engine = kPlainEngine,
                         size_t workspace_floats = 1024) {
    Desc configuration = New(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    Set(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, Finalized(Engine(Convolution(), engine)));
    Desc plan = New(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    Set(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, Finalized(configuration));
    Dims uids;
    while (uids.size() < pointers.size()) uids.push_back(std::ssize(uids) + 1);
    Desc pack = New(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    Set(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, uids);
    Set(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers);
    Set(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR,
        std::vector{Zeros(workspace_floats)});
    return cudnnBackendExecute(handle_, Finalized(plan), Finalized(pack));
  }

  Floats Output(const Floats& x, const Floats& w, int64_t engine) {
    float* y = Zeros(3);
    EXPECT_EQ(Convolve({Upload(x), Upload(w), y}, engine), CUDNN_STATUS_SUCCESS);
    Floats values(3);
    EXPECT_EQ(cudaMemcpy(values.data(), y, 3 * sizeof(float), cudaMemcpyDeviceToHost), cudaSuccess);
    return values;
  }

 private:
  cudnnHandle_t handle_ = nullptr;
  std::vector<Desc> descriptors_;
  std::vector<void*> buffers_;
};

TEST_F(Cudnn, ConvolvesWithPaddingOnOneSide) {
  EXPECT_EQ(Output({1, 2, 3, 4, 5, 6}, {1, 10, 100, 1000}, kPlainEngine),
            (Floats{4010, 5421, 6532}));
}

TEST_F(Cudnn, OnlyTheTensorCoreEngineRoundsToTf32) {
  const Floats x = {1 + 0x1p-12f, 1 + 0x1p-10f, 0, 0, 0, 0};
  EXPECT_EQ(Output(x, {0, 1, 0, 0}, kPlainEngine), (Floats{x[0], x[1], 0}));
  EXPECT_EQ(Output(x, {0, 1, 0, 0}, kTensorCoreEngine), (Floats{1, x[1], 0}));
}

TEST_F(Cudnn, RefusesMismatchedShapes) {
  for (const Dims& output : {Dims{1, 1, 1, 2}, Dims{1, 2, 1, 3}, Dims{2, 1, 1, 3}}) {
    EXPECT_EQ(cudnnBackendFinalize(Convolution(output)), CUDNN_STATUS_BAD_PARAM);
  }
}

TEST_F(Cudnn, RefusesAMissingOrExtraUid) {
  EXPECT_EQ(Convolve({Zeros(6), Zeros(4)}), CUDNN_STATUS_BAD_PARAM);
  EXPECT_EQ(Convolve({Zeros(6), Zeros(4), Zeros(3), Zeros(1)}), CUDNN_STATUS_BAD_PARAM);
}

TEST_F(Cudnn, StopsAtMemoryThatAGpuWouldMisuse) {
  float* x = Zeros(8);
  EXPECT_DEATH(Convolve({x + 1, Zeros(4), Zeros(3)}), "cuDNN tensor 1");
  EXPECT_DEATH(Convolve({x, Zeros(3), Zeros(3)}), "cuDNN tensor 2");
  EXPECT_DEATH(Convolve({x, Zeros(4), x + 4}), "tensor 3 overlaps cuDNN tensor 1");
  EXPECT_DEATH(Convolve({x, Zeros(4), Zeros(3)}, kPlainEngine, 4), "workspace");
}

TEST_F(Cudnn, RefusesAttentionThatRealKernelsCannotRun) {
  EXPECT_EQ(AttentionSupport(CUDNN_DATA_HALF, 64, 8), CUDNN_STATUS_SUCCESS);
  EXPECT_EQ(AttentionSupport(CUDNN_DATA_FLOAT, 64, 0), CUDNN_STATUS_NOT_SUPPORTED_DATA_TYPE);
  EXPECT_EQ(AttentionSupport(CUDNN_DATA_HALF, 20, 4), CUDNN_STATUS_NOT_SUPPORTED_SHAPE);
  EXPECT_EQ(AttentionSupport(CUDNN_DATA_HALF, 264, 0), CUDNN_STATUS_NOT_SUPPORTED_SHAPE);
  EXPECT_EQ(AttentionSupport(CUDNN_DATA_HALF, 64, 4), CUDNN_STATUS_NOT_SUPPORTED_LAYOUT);
  EXPECT_EQ(AttentionSupport(CUDNN_DATA_HALF, 64, -8), CUDNN_STATUS_NOT_SUPPORTED_LAYOUT);
  EXPECT_EQ(AttentionSupport(CUDNN_DATA_BFLOAT16, 64, 0, CUDNN_DATA_BFLOAT16),
            CUDNN_STATUS_NOT_SUPPORTED_DATA_TYPE);
}

TEST_F(Cudnn, RefusesEveryGraphOnRequest) {
  setenv("EMULATOR_REFUSE", "cublas,cudnn", 1);
  EXPECT_EQ(cudnnBackendFinalize(Engine(Convolution(), kPlainEngine)), CUDNN_STATUS_NOT_SUPPORTED);
  unsetenv("EMULATOR_REFUSE");
}

}  // namespace
