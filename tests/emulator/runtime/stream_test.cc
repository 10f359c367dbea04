// The order of work on streams and in graphs, and the rules of capture.

#include <functional>
#include <thread>

#include "tests/emulator/runtime/fixture/gpu_test.h"

namespace emulator::fixture {
namespace {

// The parameter says whether kernels do the work, or the runtime's own fills and copies.
class Ordering : public GpuTest, public testing::WithParamInterface<bool> {
 protected:
  static constexpr int kWritten = 0x01010101;

  void SetUp() override {
    if (GetParam() && !kChecksAccesses) GTEST_SKIP() << "this build does not check kernels";
  }

  void Write(cudaStream_t stream) const {
    EXPECT_EQ(GetParam() ? Launch(stream, Fill{data, kWritten})
                         : cudaMemsetAsync(data, 1, sizeof(int), stream),
              cudaSuccess);
  }

  void Read(cudaStream_t stream) const {
    EXPECT_EQ(GetParam() ? Launch(stream, Copy{data, copy})
                         : cudaMemcpyAsync(copy, data, sizeof(int), cudaMemcpyDefault, stream),
              cudaSuccess);
  }

  cudaGraphExec_t CaptureBranches(bool ordered) const {
    BeginCapture();
    Order(first, second);
    Write(first);
    if (ordered) Order(first, second);
    Read(second);
    Order(second, first);
    return EndCapture();
  }

  int* data = Allocate(1);
  int* copy = Allocate(1);
};

INSTANTIATE_TEST_SUITE_P(Work, Ordering, testing::Bool(),
                         [](const auto& test) { return test.param ? "Kernels" : "Copies"; });

TEST_P(Ordering, AReadOnAnotherStreamNeedsAnEvent) {
  Write(first);
  EXPECT_DEATH((Read(second), cudaDeviceSynchronize()), "race: ");
  Order(first, second);
  Read(second);
  EXPECT_EQ(Download(copy), Ints{kWritten});
}

TEST_P(Ordering, AWriteMustWaitForAnEarlierRead) {
  Read(first);
  EXPECT_DEATH((Write(second), cudaDeviceSynchronize()), "race: ");
  cudaStreamSynchronize(first);
  Write(second);
  EXPECT_EQ(Download(copy), Ints{0});
}

TEST_P(Ordering, AnEventCoversOnlyEarlierWork) {
  Order(first, second);
  Write(first);
  EXPECT_DEATH((Read(second), cudaDeviceSynchronize()), "race: ");
}

TEST_P(Ordering, TheLegacyStreamOrdersOnlyBlockingStreams) {
  cudaStream_t blocking = nullptr;
  cudaStreamCreate(&blocking);
  Write(nullptr);
  EXPECT_DEATH((Read(first), cudaDeviceSynchronize()), "race: ");
  Read(blocking);
  EXPECT_EQ(Download(copy), Ints{kWritten});
}

TEST_P(Ordering, BranchesOfAGraphNeedAnEvent) {
  EXPECT_DEATH((cudaGraphLaunch(CaptureBranches(false), first), cudaDeviceSynchronize()), "race: ");
  cudaGraphExec_t graph = CaptureBranches(true);
  cudaGraphLaunch(graph, first);
  cudaGraphLaunch(graph, second);
  EXPECT_EQ(Download(copy), Ints{kWritten});
}

TEST_P(Ordering, AGraphIsOrderedWithTheStreamThatLaunchesIt) {
  BeginCapture();
  Write(first);
  cudaGraphLaunch(EndCapture(), second);
  EXPECT_DEATH((Read(first), cudaDeviceSynchronize()), "race: ");
  Read(second);
  EXPECT_EQ(Download(copy), Ints{kWritten});
}

class Capture : public GpuTest {
 protected:
  cudaError_t Abandon() const {
    cudaGraph_t graph = nullptr;
    const cudaError_t status = cudaStreamEndCapture(first, &graph);
    EXPECT_EQ(graph == nullptr, status != cudaSuccess);
    return status;
  }

  void ExpectForbidden(cudaError_t status, const std::function<cudaError_t()>& call) const {
    BeginCapture();
    cudaEventRecord(event, first);
    EXPECT_EQ(call(), status);
    EXPECT_EQ(Launch(first, Fill{data, 1}), cudaErrorStreamCaptureInvalidated);
    EXPECT_EQ(Abandon(), cudaErrorStreamCaptureInvalidated);
    EXPECT_EQ(Download(data), Ints{0});
  }

  int* data = Allocate(1);
  void* memory = nullptr;
};

TEST_F(Capture, ForbidsAllocation) {
  ExpectForbidden(cudaErrorStreamCaptureUnsupported, [&] { return cudaMalloc(&memory, 1); });
  ExpectForbidden(cudaErrorStreamCaptureUnsupported, [&] { return cudaMallocHost(&memory, 1); });
  ExpectForbidden(cudaErrorStreamCaptureUnsupported, [&] { return cudaFree(data); });
}

TEST_F(Capture, ForbidsWaiting) {
  ExpectForbidden(cudaErrorStreamCaptureUnsupported, cudaDeviceSynchronize);
  ExpectForbidden(cudaErrorStreamCaptureUnsupported, [&] { return cudaStreamSynchronize(first); });
  ExpectForbidden(cudaErrorStreamCaptureUnsupported, [&] { return cudaStreamQuery(first); });
  ExpectForbidden(cudaErrorStreamCaptureUnsupported, [&] {
    int value = 0;
    return cudaMemcpy(&value, data, sizeof(int), cudaMemcpyDefault);
  });
}

TEST_F(Capture, ForbidsAskingAboutItsEvents) {
  ExpectForbidden(cudaErrorCapturedEvent, [&] { return cudaEventQuery(event); });
  ExpectForbidden(cudaErrorCapturedEvent, [&] { return cudaEventSynchronize(event); });
}

TEST_F(Capture, ForbidsDependingOnWorkOutsideIt) {
  ExpectForbidden(cudaErrorStreamCaptureIsolation, [&] {
    cudaEventRecord(event, second);
    return cudaStreamWaitEvent(first, event, 0);
  });
}

TEST_F(Capture, NeedsEveryStreamJoined) {
  BeginCapture();
  Order(first, second);
  Launch(second, Fill{data, 1});
  EXPECT_EQ(Abandon(), cudaErrorStreamCaptureUnjoined);
  Launch(second, Fill{data, 2});
  EXPECT_EQ(Download(data), Ints{2});
}

TEST_F(Capture, TheModeSaysWhichThreadsMayAllocate) {
  const auto allocate_elsewhere = [&] { std::thread([&] { cudaMalloc(&memory, 1); }).join(); };
  BeginCapture(cudaStreamCaptureModeGlobal);
  allocate_elsewhere();
  EXPECT_EQ(Abandon(), cudaErrorStreamCaptureInvalidated);
  BeginCapture(cudaStreamCaptureModeThreadLocal);
  allocate_elsewhere();
  EXPECT_EQ(Abandon(), cudaSuccess);
  BeginCapture(cudaStreamCaptureModeRelaxed);
  EXPECT_EQ(cudaMalloc(&memory, 1), cudaSuccess);
  EXPECT_EQ(Abandon(), cudaSuccess);
}

TEST_F(Capture, FreezesAKernelsArguments) {
  Fill fill{data, 1};
  BeginCapture();
  Launch(first, fill);
  fill.value = 2;
  cudaGraphExec_t graph = EndCapture();
  EXPECT_EQ(Download(data), Ints{0});
  cudaGraphLaunch(graph, first);
  EXPECT_EQ(Download(data), Ints{1});
}

TEST_F(Capture, ReadsHostMemoryAtEachLaunch) {
  int value = 1;
  BeginCapture();
  cudaMemcpyAsync(data, &value, sizeof(int), cudaMemcpyDefault, first);
  cudaGraphExec_t graph = EndCapture();
  for (value = 2; value < 4; ++value) {
    cudaGraphLaunch(graph, first);
    EXPECT_EQ(Download(data), Ints{value});
  }
}

}  // namespace
}  // namespace emulator::fixture
