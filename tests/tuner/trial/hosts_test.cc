// Hosts as they really are: containers, limits, odd file systems and broken drivers.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <numeric>
#include <random>
#include <set>
#include <thread>

#include "base/process.h"
#include "ops/gpu_search.h"
#include "runtime/host_limits.h"
#include "runtime/parallel.h"
#include "tests/support/failing_flock.h"
#include "tests/support/json_command.h"
#include "tools/cli/abrupt_end.h"
#include "tuner/trial/core_share.h"

namespace shakedown {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr bool kSanitized = true;
#elif defined(__has_feature)
constexpr bool kSanitized = __has_feature(address_sanitizer);
#else
constexpr bool kSanitized = false;
#endif

class Hosts : public JsonCommandTest {
 protected:
  Hosts() {
    SetVariable("PATH", (BuildFolder() / "bin").string() + ":" + std::getenv("PATH"));
    SetVariable("OMP_NUM_THREADS", "");
    unsetenv("OMP_NUM_THREADS");
  }

  Command::Ending Shell(const std::string& script) const {
    return Command(Path(""), {"/bin/sh", "-c", script}).Wait();
  }

  // In a mount namespace of its own, where the test's folder stands in for the cgroup of the
  // command's first process.
  Command::Ending InCgroupV1(const std::string& script) const {
    WriteFileAtomically(Path("cgroup"), "4:memory:/\n2:cpu:/\n");
    WriteFileAtomically(
        Path("mountinfo"),
        fmt::format("1 1 0:1 / {} rw - cgroup cgroup rw,memory,cpu\n", Path("").string()));
    return Command(Path(""), {"/usr/bin/env", "unshare", "-Urm", "sh", "-c",
                              "for f in cgroup mountinfo; do mount --bind $f /proc/$$/$f || exit; "
                              "done; exec " +
                                  script})
        .Wait();
  }

  // It maps a sparse file of 600 MiB, and then asks for as much again to copy it.
  std::string HungryCommand() const {
    Pack("hungry", kTinyMlp);
    WriteFileAtomically(Path("hungry/result.json"), "");
    fs::resize_file(Path("hungry/result.json"), 600 << 20);
    return "shakedown replay hungry --as_recorded --json";
  }

  bool HasNamespaces() const { return Shell("unshare -Urm true").status == 0; }

  static void ExpectError(const Command::Ending& ending, ErrorType type, std::string_view text) {
    EXPECT_TRUE(Contains(ending.err, std::string(Name(type))));
    EXPECT_TRUE(Contains(ending.err, text));
    EXPECT_TRUE(Failed(ParseResult(ending.out), type, text));
  }
};

TEST(CoreShares, DivideOnlyWhatRanksHaveInCommon) {
  const auto shares = [](const std::vector<CpuClaim>& claims) {
    std::vector<double> all(claims.size());
    for (int rank = 0; rank < std::ssize(claims); ++rank) all[rank] = CoreShare(claims, rank);
    return all;
  };
  using Shares = std::vector<double>;
  const std::vector<int> low = {0, 1, 2, 3};
  const std::vector<int> high = {4, 5, 6, 7};
  EXPECT_EQ(shares({{"a", low}, {"a", high}}), (Shares{4, 4}));
  EXPECT_EQ(shares({{"a", low}, {"a", low}, {"b", low}}), (Shares{2, 2, 4}));
  EXPECT_EQ(shares({{"a", low}, {"a", high}, {"a", low}}), (Shares{2, 4, 2}));
  EXPECT_EQ(shares({{"a", low, "job", 3}, {"a", high, "job", 3}}), (Shares{1.5, 1.5}));
  EXPECT_EQ(shares({{"a", low, "pod", 3}, {"a", high, "other pod", 3}}), (Shares{3, 3}));

  std::mt19937 draw(0);
  for (int round = 0; round < 100; ++round) {
    std::vector<CpuClaim> claims(1 + draw() % 8);
    std::set<int> claimed;
    for (CpuClaim& claim : claims) {
      for (int cpu = 0; cpu < 16; ++cpu) {
        if (draw() % 3 == 0) claim.cpus.push_back(*claimed.insert(cpu).first);
      }
    }
    const Shares all = shares(claims);
    EXPECT_NEAR(std::accumulate(all.begin(), all.end(), 0.0), std::ssize(claimed), 1e-9);
  }
}

TEST_F(Hosts, RanksThatALauncherBoundKeepTheirCores) {
  const std::vector<int> cpus = AllowedCpus();
  if (AvailableCores() < std::ssize(cpus) || cpus.size() < 2) GTEST_SKIP() << "too few cores";
  Pack("trial", kTinyMlp + std::string(" --strategy dp=2"));
  const auto shares_with = [&](int first, int second) {
    const std::string start =
        "SLURM_NTASKS=2 SLURM_PROCID={} taskset -c {} shakedown-trial --ctx_filename trial";
    Shell(fmt::format(fmt::runtime(start), 0, cpus[first]) + " & " +
          fmt::format(fmt::runtime(start), 1, cpus[second]) + "; wait");
    EXPECT_TRUE(Succeeded(ResultIn("trial")));
    return ReadFile(Path("trial/rank.1.log"));
  };
  EXPECT_TRUE(Contains(shares_with(0, 1), "share of the host is 1 core(s)"));
  EXPECT_TRUE(Contains(shares_with(0, 0), "share of the host is 0.5 core(s)"));
}

TEST_F(Hosts, OmpNumThreadsSetsTheThreadsUnlessTheFlagDoes) {
  Pack("trial", kTinyMlp);
  for (const int threads : {1, 3}) {
    SetVariable("OMP_NUM_THREADS", std::to_string(threads));
    EXPECT_EQ(Replay(std::string("trial") + kFewSteps).provenance.threads, threads);
  }
  EXPECT_EQ(Replay(std::string("trial --threads 2") + kFewSteps).provenance.threads, 2);
}

TEST_F(Hosts, ACgroupV1sLimitsBindTheCommands) {
  if (!HasNamespaces()) GTEST_SKIP() << "no namespace can be made here";
  WriteFileAtomically(Path("cpu.cfs_quota_us"), "100000");
  WriteFileAtomically(Path("cpu.cfs_period_us"), "100000");
  WriteFileAtomically(Path("memory.limit_in_bytes"), "20000000");
  Pack("trial", "--model mlp --layers 1 --dimension 1024 --batch_size 16 --strategy dp=16");
  ExpectError(InCgroupV1("shakedown replay trial --json"), ErrorType::kResourceExhausted,
              "do not fit in the host's 19.1 MiB");
  Pack("serial", kTinyMlp);
  EXPECT_TRUE(Contains(InCgroupV1("shakedown inspect serial").out, "with 1 thread(s)"));
  if (kSanitized) return;
  // The kernel would kill the process at the limit, so it has to stop itself before.
  ExpectError(InCgroupV1(HungryCommand()), ErrorType::kResourceExhausted,
              "the host is out of memory");
}

TEST_F(Hosts, RanksInSeparateUserNamespacesShareMemory) {
  if (!HasNamespaces()) GTEST_SKIP() << "no namespace can be made here";
  Pack("trial", kTinyMlp + std::string(" --strategy dp=2"));
  Shell("for r in 0 1; do unshare -Ur shakedown-trial --ctx_filename trial --rank $r & done; wait");
  EXPECT_TRUE(Succeeded(ResultIn("trial")));
  EXPECT_TRUE(Contains(ReadFile(Path("trial/rank.0.log")), "on 1 host"));
  EXPECT_EQ(ResultIn("trial").losses, Replay("trial").losses);
}

TEST_F(Hosts, WithoutFlockRunsFinishAndStillExcludeEachOther) {
  WithFailingFlock(ENOSYS, [&] {
    Pack("trial", kTinyMlp + std::string(" --strategy dp=2 --learning_rate 0"));
    EXPECT_TRUE(Succeeded(Replay("trial")));
    const std::string start =
        "shakedown-trial --ctx_filename trial --profile_end_step 10000000 --rank ";
    Command first(Path(""), Words(start + "0"));
    Command second(Path(""), Words(start + "1"));
    Await([&] {
      return fs::exists(Path("trial/rank.0.log")) && fs::exists(Path("trial/rank.1.log"));
    });
    EXPECT_TRUE(Contains(Run(start + "1").err, "is running already"));
    kill(second.pid(), SIGKILL);
    EXPECT_EQ(first.Wait().status, 1);
    EXPECT_TRUE(Failed(ResultIn("trial"), ErrorType::kUnavailable, "rank 1 was killed"));
    EXPECT_FALSE(fs::exists(Path("trial/.result.json.run")));
  });
}

TEST_F(Hosts, WithoutFlockTrainAndTuneUseTheirFolders) {
  WithFailingFlock(ENOLCK, [&] {
    for (const char* steps : {"2", "3"})
      Ask(fmt::format("train {} --out run --steps {}", kTinyMlp, steps));
    Ask(fmt::format("tune {} --out search --devices 1 --max_trials 1 {}", kTinyMlp, kFewSteps));
  });
}

TEST_F(Hosts, TwoLaunchedJobsShareAFolderWhoseLocksAreLocalToEachHost) {
  Pack("trial", kTinyMlp);
  WriteFileAtomically(Path("queue"),
                      "touch queued; until [ -e go ]; do sleep 0.01; done; exec \"$@\"");
  WithFailingFlock(0, [&] {
    Command first(Path(""), {"shakedown", "replay", "trial", "--launcher", "sh queue"});
    Await([&] { return fs::exists(Path("queued")); });
    const auto folders = Snapshot(Path(""));
    EXPECT_TRUE(Succeeded(Replay("trial --launcher env")));
    EXPECT_TRUE(Snapshot(Path("")) == folders);
    WriteFileAtomically(Path("go"), "");
    EXPECT_EQ(first.Wait().status, 0);
  });
}

TEST_F(Hosts, RunningOutOfAddressSpaceIsAnErrorWithJson) {
  if (kSanitized) GTEST_SKIP() << "the sanitizer needs the address space";
  ExpectError(Shell("ulimit -v 1200000; " + HungryCommand()), ErrorType::kResourceExhausted,
              "the host is out of memory");

  Pack("small", kTinyMlp);
  Shell("ulimit -v 1000000; ulimit -s 8192; shakedown-trial --ctx_filename small --threads 1000");
  EXPECT_TRUE(Failed(ResultIn("small"), ErrorType::kResourceExhausted, "for 1000 threads"));
  Pack("large", "--model mlp --dimension 8192");
  Shell("ulimit -v 1000000; shakedown-trial --ctx_filename large --threads 1");
  EXPECT_TRUE(Failed(ResultIn("large"), ErrorType::kResourceExhausted, "has room for"));
}

TEST_F(Hosts, RunningOutOfMemoryInAThreadIsReportedToo) {
  const auto exhaust = [] { std::thread([] { throw std::bad_alloc(); }).join(); };
  const SignalGate gate;
  ChildProcess command(gate, SIGKILL, [&] {
    std::fflush(stdout);
    dup2(Descriptor::Open(Path("out"), O_WRONLY | O_CREAT).number(), STDOUT_FILENO);
    dup2(Descriptor::Open(Path("err"), O_WRONLY | O_CREAT).number(), STDERR_FILENO);
    ReportAbruptEnds("shakedown", true);
    ChildProcess worker(gate, SIGKILL, [&] { return exhaust(), 0; });
    Await([&] { return worker.Poll().has_value(); });
    if (worker.Kill().RanOutOfMemory()) exhaust();
    return 0;
  });
  Await([&] { return command.Poll().has_value(); });
  EXPECT_EQ(command.Kill().status, 1);
  ExpectError({1, ReadFile(Path("out")), ReadFile(Path("err"))}, ErrorType::kResourceExhausted,
              "out of memory");
}

TEST_F(Hosts, ASignalWhileNoRankRunsStillGivesJson) {
  for (const int signal : {SIGINT, SIGTERM}) {
    Command plan(Path(""),
                 Words("shakedown plan -m llama -l 64 -b 512 -g 64 --hardware h100-80gb --json"));
    // The mask of caught signals.
    Await([&] {
      const std::string mask = ProcField(fmt::format("/proc/{}/status", plan.pid()), "SigCgt");
      return (std::stoull(mask, nullptr, 16) >> (SIGTERM - 1) & 1) != 0;
    });
    kill(plan.pid(), signal);
    const Command::Ending ending = plan.Wait();
    EXPECT_EQ(ending.status, -signal);
    ExpectError(ending, ErrorType::kFatal, "stopped by " + DescribeSignal(signal));
  }
}

TEST_F(Hosts, NoAdviceAsksForTheUsersFiles) {
  EXPECT_TRUE(Contains(InternalError("it crashed").what(), "report this message"));
  EXPECT_FALSE(Contains(InternalError("it crashed").what(), "folder"));
}

class GpuHosts : public Hosts {
 protected:
  void SetUp() override { UseEmulatedGpus(); }

  void ExpectRefusals(std::string_view cause) const {
    EXPECT_TRUE(Failed(Replay("trial"), ErrorType::kUnavailable, cause));
    for (const char* command : {"tune", "train"}) {
      const Command::Ending ending =
          Run(fmt::format("shakedown {} {} --out out --json", command, kTinyMlp));
      EXPECT_EQ(ending.status, 1);
      EXPECT_TRUE(Contains(ending.out, "a GPU that cannot be used"));
    }
  }
};

TEST_F(GpuHosts, AGpuThatCannotBeUsedIsAnErrorUnlessItIsHidden) {
  Pack("trial", kTinyMlp);
  SetVariable("EMULATOR_FAIL", "cudaGetDeviceCount=35");
  ExpectRefusals("cudaErrorInsufficientDriver");
  EXPECT_EQ(Replay("trial --device cpu").device, "cpu");

  SetVariable("EMULATOR_FAIL", "");
  fs::create_directory(Path("broken"));
  WriteFileAtomically(Path("broken/libcudnn.so.9"), "");
  SetVariable("LD_LIBRARY_PATH", Path("broken").string() + ":" + std::getenv("LD_LIBRARY_PATH"));
  ExpectRefusals("libcudnn.so.9");
  for (const char* hidden : {"", "-1", "NoDevFiles"}) {
    SetVariable("CUDA_VISIBLE_DEVICES", hidden);
    EXPECT_EQ(Replay("trial").device, "cpu");
  }
}

TEST_F(GpuHosts, ADriverWithNoGpuLeavesTheCpu) {
  Pack("trial", kTinyMlp);
  SetVariable("EMULATOR_DEVICES", "0");
  EXPECT_EQ(Replay("trial").device, "cpu");
}

TEST_F(GpuHosts, AProbeThatStallsHasADeadline) {
  // Loading the driver then waits for a writer that never comes.
  fs::create_directory(Path("stuck"));
  ASSERT_EQ(mkfifo(Path("stuck/libcuda.so.1").c_str(), 0600), 0);
  SetVariable("LD_LIBRARY_PATH", Path("stuck"));
  ExpectError(Run(fmt::format("shakedown tune {} --timeout 0.3 --out out --json", kTinyMlp)),
              ErrorType::kExecutionTimeout, "devices did not end within 0.3 s");
}

TEST(GpuDeviceFiles, AreNumbered) {
  const ScratchFolder folder;
  for (const char* name : {"nvidiactl", "nvidia-uvm", "nvidia"})
    WriteFileAtomically(folder.path() / name, "");
  EXPECT_FALSE(HasGpuDeviceFile(folder.path()));
  WriteFileAtomically(folder.path() / "nvidia3", "");
  EXPECT_TRUE(HasGpuDeviceFile(folder.path()));
}

}  // namespace
}  // namespace shakedown
