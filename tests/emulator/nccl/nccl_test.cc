#include <gtest/gtest.h>
#include <nccl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <functional>
#include <vector>

#include "tests/emulator/elements.h"

namespace emulator {
namespace {

using Ints = std::vector<int>;

// More than a mailbox holds, and no multiple of it.
constexpr size_t kLong = 700001;

template <typename T>
T* Upload(const std::vector<T>& values) {
  void* data = nullptr;
  EXPECT_EQ(cudaMalloc(&data, values.size() * sizeof(T)), cudaSuccess);
  cudaMemcpy(data, values.data(), values.size() * sizeof(T), cudaMemcpyDefault);
  return static_cast<T*>(data);
}

template <typename T>
std::vector<T> Download(const T* data, size_t count) {
  std::vector<T> values(count);
  cudaMemcpy(values.data(), data, count * sizeof(T), cudaMemcpyDefault);
  return values;
}

Ints Ramp(size_t count, int first, int step = 1) {
  Ints values(count);
  for (size_t i = 0; i < count; ++i) values[i] = first + step * static_cast<int>(i);
  return values;
}

struct Rank {
  ncclResult_t Init(bool blocking = true, int which = 0) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = blocking;
    return ncclCommInitRankConfig(&comm, size, ids[which], rank, &config);
  }

  ncclResult_t Settle() const {
    ncclResult_t status = ncclInProgress;
    while (status == ncclInProgress && ncclCommGetAsyncError(comm, &status) == ncclSuccess) {
      usleep(100);
    }
    return status;
  }

  ncclResult_t AwaitError() const {
    while (Settle() == ncclSuccess) cudaStreamQuery(stream);
    return Settle();
  }

  ncclResult_t Sum(int* data, size_t count = 1) const {
    return ncclAllReduce(data, data, count, ncclInt, ncclSum, comm, stream);
  }

  cudaGraphExec_t CaptureSum(int* data) const {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    Sum(data);
    EXPECT_EQ(Settle(), ncclSuccess);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&executable, graph, 0);
    cudaGraphDestroy(graph);
    return executable;
  }

  int rank;
  int size;
  const ncclUniqueId* ids;
  ncclComm_t comm;
  cudaStream_t stream;
};

using Body = std::function<void(Rank&)>;

// Gives each rank's wait status. This process never touches a GPU, so each child sets its own up.
Ints Fork(int size, const Body& body) {
  ncclUniqueId ids[2];
  for (ncclUniqueId& id : ids) ncclGetUniqueId(&id);
  std::fflush(nullptr);
  Ints children;
  for (int rank = 0; rank < size; ++rank) {
    children.push_back(fork());
    if (children.back() != 0) continue;
    alarm(60);
    setenv("EMULATOR_DEVICES", "4", 1);
    Rank self{rank, size, ids};
    cudaSetDevice(rank);
    cudaStreamCreate(&self.stream);
    body(self);
    std::fflush(nullptr);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  for (int& child : children) waitpid(child, &child, 0);
  for (const ncclUniqueId& id : ids) EXPECT_NE(shm_unlink(id.internal), 0) << "left behind";
  return children;
}

void RunRanks(int size, const Body& body) { EXPECT_EQ(Fork(size, body), Ints(size, 0)); }

void RunConnected(int size, const Body& body) {
  RunRanks(size, [&](Rank& self) {
    ASSERT_EQ(self.Init(), ncclSuccess);
    body(self);
    EXPECT_EQ(ncclCommDestroy(self.comm), ncclSuccess);
  });
}

void ExpectViolation(int size, const std::string& text, const Body& body, bool blocking = true) {
  testing::internal::CaptureStderr();
  Fork(size, [&](Rank& self) {
    self.Init(blocking);
    body(self);
    ncclCommDestroy(self.comm);
  });
  const std::string report = testing::internal::GetCapturedStderr();
  EXPECT_NE(report.find(text), std::string::npos) << "no \"" << text << "\" in: " << report;
}

template <typename T>
void CheckReductions(const Rank& self, ncclDataType_t type) {
  // Of 1, 2, 3 and 4, by ncclRedOp_t.
  const float expected[] = {10, 24, 4, 1, std::is_integral_v<T> ? 2 : 2.5f};
  for (int op = 0; op < ncclNumOps; ++op) {
    T* data = Upload(std::vector<T>(3, static_cast<T>(self.rank + 1.0f)));
    ncclAllReduce(data, data, 3, type, static_cast<ncclRedOp_t>(op), self.comm, self.stream);
    EXPECT_EQ(static_cast<float>(Download(data, 3)[2]), expected[op]) << type << " " << op;
  }
}

TEST(Nccl, ReducesEveryTypeWithEveryOperator) {
  RunConnected(4, [](Rank& self) {
    CheckReductions<int8_t>(self, ncclInt8);
    CheckReductions<uint8_t>(self, ncclUint8);
    CheckReductions<int32_t>(self, ncclInt32);
    CheckReductions<uint32_t>(self, ncclUint32);
    CheckReductions<int64_t>(self, ncclInt64);
    CheckReductions<uint64_t>(self, ncclUint64);
    CheckReductions<Half>(self, ncclHalf);
    CheckReductions<BFloat16>(self, ncclBfloat16);
    CheckReductions<float>(self, ncclFloat);
    CheckReductions<double>(self, ncclDouble);
  });
}

TEST(Nccl, RanksAgreeOnASumThatDependsOnOrder) {
  RunConnected(3, [](Rank& self) {
    float* data = Upload<float>({std::vector{1.0f, 1e8f, -1e8f}[self.rank]});
    ncclAllReduce(data, data, 1, ncclFloat, ncclSum, self.comm, self.stream);
    EXPECT_EQ(Download(data, 1)[0], 0);
  });
}

TEST(Nccl, RootedCollectivesIgnoreTheOtherRanksBuffers) {
  RunConnected(3, [](Rank& self) {
    int* data = Upload(Ramp(kLong, self.rank));
    int* at_root = self.rank == 1 ? data : nullptr;
    ncclReduce(data, at_root, kLong, ncclInt, ncclSum, 1, self.comm, self.stream);
    EXPECT_TRUE(Download(data, kLong) ==
                (self.rank == 1 ? Ramp(kLong, 3, 3) : Ramp(kLong, self.rank)));
    ncclBroadcast(at_root, data, kLong, ncclInt, 1, self.comm, self.stream);
    EXPECT_TRUE(Download(data, kLong) == Ramp(kLong, 3, 3));
  });
}

TEST(Nccl, ScattersAndGathersInPlace) {
  RunConnected(3, [](Rank& self) {
    int* data = Upload(Ramp(3 * kLong, self.rank));
    int* own = data + self.rank * kLong;
    ncclReduceScatter(data, own, kLong, ncclInt, ncclSum, self.comm, self.stream);
    ncclAllGather(own, data, kLong, ncclInt, self.comm, self.stream);
    EXPECT_TRUE(Download(data, 3 * kLong) == Ramp(3 * kLong, 3, 3));
  });
}

TEST(Nccl, AlltoAllMatchesAGroupOfSendsAndReceives) {
  RunConnected(3, [](Rank& self) {
    const int* input = Upload(Ramp(3 * kLong, self.rank));
    int* direct = Upload(Ints(3 * kLong));
    int* grouped = Upload(Ints(3 * kLong));
    ncclGroupStart();
    ncclAlltoAll(input, direct, kLong, ncclInt, self.comm, self.stream);
    for (int peer = 0; peer < 3; ++peer) {
      ncclSend(input + peer * kLong, kLong, ncclInt, peer, self.comm, self.stream);
      ncclRecv(grouped + peer * kLong, kLong, ncclInt, peer, self.comm, self.stream);
    }
    EXPECT_EQ(ncclGroupEnd(), ncclSuccess);
    for (int peer = 0; peer < 3; ++peer) {
      const Ints expected = Ramp(kLong, self.rank * kLong + peer);
      EXPECT_TRUE(Download(direct + peer * kLong, kLong) == expected);
      EXPECT_TRUE(Download(grouped + peer * kLong, kLong) == expected);
    }
  });
}

TEST(Nccl, UngroupedSendsDeadlockUntilAnAbort) {
  RunRanks(2, [](Rank& self) {
    self.Init();
    int* data = Upload(Ints{1, 2});
    ncclSend(data, 1, ncclInt, 1 - self.rank, self.comm, self.stream);
    ncclRecv(data + 1, 1, ncclInt, 1 - self.rank, self.comm, self.stream);
    for (int i = 0; i < 50; ++i, usleep(1000)) {
      EXPECT_EQ(cudaStreamQuery(self.stream), cudaErrorNotReady);
    }
    EXPECT_EQ(ncclCommAbort(self.comm), ncclSuccess);
    EXPECT_EQ(Download(data, 2), (Ints{1, 2}));
  });
}

TEST(Nccl, KeepsTheOrderOfCallsAcrossStreams) {
  RunConnected(2, [](Rank& self) {
    Rank other = self;
    cudaStreamCreate(&other.stream);
    int* data = Upload(Ints{1, 10, 100});
    self.Sum(data);
    other.Sum(data + 1, 2);
    cudaStreamSynchronize(self.rank == 0 ? self.stream : other.stream);
    EXPECT_EQ(Download(data, 3), (Ints{2, 20, 200}));
  });
}

TEST(Nccl, CommunicatorsAreIndependent) {
  RunConnected(2, [](Rank& self) {
    Rank other = self;
    ASSERT_EQ(other.Init(true, 1), ncclSuccess);
    cudaStreamCreate(&other.stream);
    int* data = Upload(Ints{1, 10});
    if (self.rank == 0) self.Sum(data);
    other.Sum(data + 1);
    if (self.rank == 1) self.Sum(data);
    EXPECT_EQ(Download(data, 2), (Ints{2, 20}));
    EXPECT_EQ(ncclCommDestroy(other.comm), ncclSuccess);
  });
}

TEST(Nccl, AGraphReplaysItsCollective) {
  RunConnected(2, [](Rank& self) {
    int* data = Upload(Ints{1});
    cudaGraphExec_t graph = self.CaptureSum(data);
    for (int i = 0; i < 3; ++i) cudaGraphLaunch(graph, self.stream);
    cudaGraphExecDestroy(graph);
    EXPECT_EQ(ncclCommFinalize(self.comm), ncclSuccess);
    EXPECT_EQ(Download(data, 1), Ints{8});
  });
}

TEST(Nccl, NonBlockingCallsTakeEffectWhenPolled) {
  RunRanks(2, [](Rank& self) {
    ASSERT_EQ(self.Init(false), ncclInProgress);
    ASSERT_EQ(self.Settle(), ncclSuccess);
    int* data = Upload(Ints{1});
    EXPECT_EQ(self.Sum(data), ncclInProgress);
    EXPECT_EQ(Download(data, 1), Ints{1});
    EXPECT_EQ(self.Settle(), ncclSuccess);
    EXPECT_EQ(self.Sum(data), ncclSuccess);
    ncclGroupStart();
    EXPECT_EQ(self.Sum(data), ncclSuccess);
    EXPECT_EQ(ncclGroupEnd(), ncclInProgress);
    EXPECT_EQ(self.Settle(), ncclSuccess);
    EXPECT_EQ(ncclCommFinalize(self.comm), ncclInProgress);
    EXPECT_EQ(self.Settle(), ncclSuccess);
    EXPECT_EQ(ncclCommDestroy(self.comm), ncclSuccess);
    EXPECT_EQ(Download(data, 1), Ints{8});
  });
}

TEST(Nccl, ReportsAPeerThatIsKilledOrAborts) {
  for (const bool killed : {true, false}) {
    const Ints statuses = Fork(2, [&](Rank& self) {
      self.Init();
      if (self.rank == 0) {
        cudaGraphExec_t graph = self.CaptureSum(Upload(Ints{1}));
        cudaGraphLaunch(graph, self.stream);
        EXPECT_EQ(self.AwaitError(), ncclRemoteError);
        EXPECT_EQ(cudaStreamQuery(self.stream), cudaErrorNotReady);
        cudaGraphExecDestroy(graph);
      } else if (killed) {
        raise(SIGKILL);
      }
      EXPECT_EQ(ncclCommAbort(self.comm), ncclSuccess);
      EXPECT_EQ(cudaStreamSynchronize(self.stream), cudaSuccess);
    });
    EXPECT_EQ(statuses, (Ints{0, killed ? SIGKILL : 0}));
  }
}

TEST(Nccl, AbortsASetUpThatNobodyJoins) {
  RunRanks(1, [](Rank& self) {
    self.size = 2;
    EXPECT_EQ(self.Init(false), ncclInProgress);
    EXPECT_EQ(ncclCommAbort(self.comm), ncclSuccess);
  });
}

TEST(Nccl, RefusesTwoRanksOnOneGpu) {
  RunRanks(2, [](Rank& self) {
    cudaSetDevice(0);
    const ncclResult_t status = self.Init(self.rank == 0);
    EXPECT_EQ(self.rank == 0 ? status : self.Settle(), ncclInvalidUsage);
    EXPECT_TRUE(std::string(ncclGetLastError(nullptr)).starts_with("Duplicate GPU"));
  });
}

TEST(Nccl, RanksShareAGpuOnlyUnderDifferentHostIds) {
  for (const bool differ : {false, true}) {
    RunRanks(2, [=](Rank& self) {
      cudaSetDevice(0);
      setenv("NCCL_HOSTID", differ && self.rank == 1 ? "second" : "first", 1);
      EXPECT_EQ(self.Init(), differ ? ncclSuccess : ncclInvalidUsage);
    });
  }
}

TEST(Nccl, AFailedCallFailsItsGroup) {
  RunConnected(1, [](Rank& self) {
    int* data = Upload(Ints{1});
    EXPECT_EQ(ncclGroupEnd(), ncclInvalidUsage);
    EXPECT_EQ(ncclSend(data, 1, ncclInt, 1, self.comm, self.stream), ncclInvalidArgument);
    setenv("EMULATOR_FAIL", "ncclAllReduce=2@2", 1);
    EXPECT_EQ(self.Sum(data), ncclSuccess);
    ncclGroupStart();
    EXPECT_EQ(self.Sum(data), ncclSystemError);
    EXPECT_EQ(ncclGroupEnd(), ncclSystemError);
  });
}

TEST(NcclViolation, RanksDisagree) {
  for (int field = 0; field < 5; ++field) {
    ExpectViolation(2, "ranks disagree", [&](Rank& self) {
      const auto differs = [&](int which) { return field == which && self.rank == 1; };
      int* data = Upload(Ints(2));
      if (differs(0)) self.Sum(data);
      ncclReduce(data, data, differs(1) ? 2 : 1, differs(2) ? ncclFloat : ncclInt,
                 differs(3) ? ncclMax : ncclSum, differs(4), self.comm, self.stream);
    });
  }
  ExpectViolation(2, "ranks disagree", [](Rank& self) {
    if (self.rank == 0) ncclSend(Upload(Ints(2)), 1, ncclInt, 1, self.comm, self.stream);
    if (self.rank == 1) ncclRecv(Upload(Ints(2)), 2, ncclInt, 0, self.comm, self.stream);
  });
}

TEST(NcclViolation, BadBuffers) {
  ExpectViolation(1, "is not device memory", [](Rank& self) { self.Sum(&self.size); });
  ExpectViolation(1, "is not device memory", [](Rank& self) { self.Sum(Upload(Ints(1)), 2); });
  ExpectViolation(2, "overlap", [](Rank& self) {
    int* data = Upload(Ints(2));
    ncclAllGather(data, data, 1, ncclInt, self.comm, self.stream);
  });
  ExpectViolation(1, "in the same group", [](Rank& self) {
    int* data = Upload(Ints(1));
    ncclGroupStart();
    self.Sum(data);
    self.Sum(data);
    ncclGroupEnd();
  });
  ExpectViolation(1, "race", [](Rank& self) {
    int* data = Upload(Ints(1));
    cudaStreamCreateWithFlags(&self.stream, cudaStreamNonBlocking);
    self.Sum(data);
    cudaDeviceSynchronize();
  });
}

TEST(NcclViolation, BadLifetimes) {
  const auto early = [](Rank& self) { self.Sum(Upload(Ints(1))); };
  ExpectViolation(1, "before ncclCommGetAsyncError", early, false);
  ExpectViolation(1, "is destroyed", [](Rank& self) { ncclCommAbort(self.comm); });
  for (const auto end : {ncclCommFinalize, ncclCommDestroy, ncclCommAbort}) {
    ExpectViolation(1, "a graph still holds", [&](Rank& self) {
      self.CaptureSum(Upload(Ints(1)));
      end(self.comm);
    });
  }
}

}  // namespace
}  // namespace emulator
