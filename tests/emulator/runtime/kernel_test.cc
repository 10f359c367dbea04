// Device memory, and the kernels that use it.

#include <numeric>

#include "tests/emulator/runtime/fixture/gpu_test.h"

namespace emulator::fixture {
namespace {

using Memory = GpuTest;
using Kernel = GpuTest;

class CheckedKernel : public GpuTest {
  void SetUp() override {
    if (!kChecksAccesses) GTEST_SKIP() << "this build does not check kernels' accesses";
  }
};

template <typename Body>
void Finish(const Body& body, int blocks = 1, int threads = 1, size_t shared_bytes = 0) {
  EXPECT_EQ(Launch(nullptr, body, blocks, threads, shared_bytes), cudaSuccess);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
}

TEST_F(Memory, TheHostCannotTouchIt) {
  volatile int* data = Allocate(1);
  EXPECT_DEATH(*data = 1, "the host touched device memory");
  EXPECT_DEATH(std::exit(*data), "the host touched device memory");
}

TEST_F(Memory, StartsAsRubbishAndIsFreedOnce) {
  void* data = nullptr;
  ASSERT_EQ(cudaMalloc(&data, sizeof(int)), cudaSuccess);
  EXPECT_EQ(Download(static_cast<int*>(data)), Ints{-1});
  EXPECT_EQ(cudaMemset(data, 0, sizeof(int) + 1), cudaErrorInvalidValue);
  EXPECT_EQ(cudaFree(data), cudaSuccess);
  EXPECT_EQ(cudaFree(data), cudaErrorInvalidValue);
}

TEST_F(Memory, ACopyMustNameItsDirection) {
  int value = 0;
  EXPECT_DEATH(cudaMemcpy(&value, Allocate(1), sizeof(int), cudaMemcpyHostToDevice), "direction");
}

TEST_F(Memory, APinnedCopyArrivesOnlyWhenTheHostWaits) {
  void* pinned = nullptr;
  cudaMallocHost(&pinned, sizeof(int));
  cudaMemcpyAsync(pinned, Allocate(1), sizeof(int), cudaMemcpyDeviceToHost, first);
  EXPECT_EQ(cudaStreamQuery(first), cudaErrorNotReady);
  EXPECT_EQ(*static_cast<int*>(pinned), -1);
  EXPECT_EQ(cudaStreamSynchronize(first), cudaSuccess);
  EXPECT_EQ(*static_cast<int*>(pinned), 0);
}

TEST_F(Kernel, RunsEveryThreadOnce) {
  int* total = Allocate(1);
  Finish(SumIndices{total}, 6, 96);
  EXPECT_EQ(Download(total), Ints{575 * 576 / 2});
}

TEST_F(Kernel, RefusesShapesThatTheGpuWould) {
  EXPECT_EQ(Launch(first, FillShared{}, 0, 1), cudaErrorInvalidConfiguration);
  EXPECT_EQ(Launch(first, FillShared{}, 1, 1025), cudaErrorInvalidConfiguration);
  EXPECT_EQ(Launch(first, FillShared{}, 1, 1, (48 << 10) + 1), cudaErrorInvalidValue);
}

TEST_F(Kernel, ABarrierPublishesSharedMemory) {
  int* data = Allocate(Reverse::kThreads);
  Finish(Reverse{data, true}, 1, Reverse::kThreads);
  Ints expected(Reverse::kThreads);
  std::iota(expected.rbegin(), expected.rend(), 0);
  EXPECT_EQ(Download(data, Reverse::kThreads), expected);
}

TEST_F(Kernel, ABarrierDoesNotWaitForThreadsThatHaveExited) {
  int* count = Allocate(1);
  Finish(Diverge{Diverge::Odd::kExit, count}, 1, 64);
  EXPECT_EQ(Download(count), Ints{32});
}

TEST_F(Kernel, AllLiveThreadsMustReachTheSameBarrier) {
  int* count = Allocate(1);
  EXPECT_DEATH(Finish(Diverge{Diverge::Odd::kOtherBarrier, count}, 1, 64), "while others are at");
  EXPECT_DEATH(Finish(Diverge{Diverge::Odd::kWarpBarrier, count}, 1, 64), "can never complete");
}

TEST_F(Kernel, AShuffleNeedsAllItsLanes) {
  EXPECT_DEATH(Finish(SumIndices{Allocate(1)}, 1, 31), "without a lane that its mask names");
}

TEST_F(CheckedKernel, SharedMemoryNeedsItsBarrier) {
  EXPECT_DEATH(Finish(Reverse{Allocate(Reverse::kThreads), false}, 1, Reverse::kThreads),
               "with no barrier between");
}

TEST_F(CheckedKernel, StaysInsideItsSharedMemory) {
  Finish(FillShared{}, 1, 8, 8 * sizeof(float));
  EXPECT_DEATH(Finish(FillShared{}, 1, 9, 8 * sizeof(float)), "past the shared memory");
}

TEST_F(CheckedKernel, VectorsMustBeAligned) {
  float* data = Allocate<float>(16);
  Finish(CopyVector{data + 4, data + 8});
  EXPECT_DEATH(Finish(CopyVector{data + 2, data + 8}), "misaligned.*16 bytes");
  EXPECT_DEATH(Finish(CopyVector{data, data + 9}), "misaligned.*16 bytes");
}

TEST_F(CheckedKernel, StaysInsideItsAllocations) {
  int* data = Allocate(100);
  int* large = Allocate(200);
  Finish(Fill{data, 1}, 2, 50);
  EXPECT_DEATH(Finish(Fill{data, 1}, 1, 101), "writes 4 bytes outside .* offset 400 ");
  EXPECT_DEATH(Finish(Fill{data - 1, 1}), "writes 4 bytes outside .* offset -4 ");
  EXPECT_DEATH(Finish(Copy{data, large}, 1, 101), "reads 4 bytes outside");
  cudaFree(data);
  EXPECT_DEATH(Finish(Fill{data, 1}), "outside any live allocation");
}

TEST_F(CheckedKernel, CannotTouchTheHostOrAnotherDevice) {
  int value = 0;
  EXPECT_DEATH(Finish(Fill{&value, 1}), "pageable host memory");
  EXPECT_DEATH(Finish(Fill{nullptr, 1}), "null pointer");
  int* data = Allocate(1);
  EXPECT_DEATH((cudaSetDevice(1), Finish(Fill{data, 1})), "another device");
}

}  // namespace
}  // namespace emulator::fixture
