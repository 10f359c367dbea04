#include <cstdlib>

#include "base/strings.h"
#include "tests/support/emulated_gpu.h"

namespace shakedown {
namespace {

using Linking = CommandTest;

TEST_F(Linking, TheProgramsLoadNoCudaLibraryOfTheirOwn) {
  for (const char* program : {"bin/shakedown", "bin/shakedown-trial"}) {
    const std::string libraries =
        Command(Path(""), {"/usr/bin/ldd", BuildFolder() / program}).Wait().out;
    EXPECT_TRUE(Contains(libraries, "libc.so"));
    for (const char* name : {"libcu", "libnccl", "libnv"}) EXPECT_FALSE(Contains(libraries, name));
  }
}

using GpuCheck = CommandTest;

TEST_F(GpuCheck, ItsComparisonsCatchPlantedFaults) {
  const Command::Ending ending =
      Command(Path(""), {"/usr/bin/env", "python3", "-B", TestFile("cuda/agreement_test.py")})
          .Wait();
  EXPECT_EQ(ending.status, 0) << ending.err;
}

class Bundle : public EmulatedGpuTest {
 protected:
  void SetUp() override {
#ifdef __SANITIZE_ADDRESS__
    GTEST_SKIP() << "a sanitized build is far past the bundle's size limit";
#endif
    EmulatedGpuTest::SetUp();
    if (IsSkipped()) return;
    const fs::path make = TestFile("") / "../tools/bundle/make";
    ASSERT_EQ(Command(Path(""), {make, BuildFolder(), "made.tar.gz"}).Wait().status, 0);
    EXPECT_LT(fs::file_size(Path("made.tar.gz")), 32U << 20);
    ASSERT_EQ(Command(Path(""), {"/usr/bin/env", "tar", "-xzf", "made.tar.gz"}).Wait().status, 0);
    fs::rename(Path("gpu_check"), Path("moved here"));
    SetVariable("LD_LIBRARY_PATH", "");
  }

  Command::Ending Check(Strings words) const {
    words.insert(words.begin(), {Path("moved here/run"), "--emulator", BuildFolder() / "emulator"});
    return Command(Path(""), words).Wait();
  }
};

TEST_F(Bundle, ItsMainRowsPassOnTheEmulatorAmongStrayLines) {
  SetVariable("NCCL_DEBUG", "INFO");
  SetVariable("CUDA_VISIBLE_DEVICES", "0");
  const Command::Ending ending =
      Check({"--op=mul", "--op=c_broadcast", "--only=op table", "--only=gpt2 bf16, head width 64",
             "--only=llama bf16, head width 128, cold", "--only=loss scaling", "--only=offload=all",
             "--only=dp=2 over NCCL", "--only=time by op", "--only=50304"});
  EXPECT_EQ(ending.status, 0) << ending.out << ending.err;
  for (const char* row : {"warm cache | passed |", "on one GPU | passed |", "two GPUs | skipped |",
                          "  matmul_v2\n", "\n10 passed, 2 skipped\n"}) {
    EXPECT_TRUE(Contains(ending.out, row));
  }
  for (const char* call : {"cudaGraphLaunch", "cudnnBackendExecute", "ncclAllReduce"}) {
    EXPECT_GT(Calls(call), 0) << call;
  }
}

TEST_F(Bundle, SlowEveryRowButTimingsAndSanitizersPassesOnTheEmulator) {
  if (std::getenv("SHAKEDOWN_SLOW_TESTS") == nullptr) GTEST_SKIP() << "tools/test --full runs it";
  const Command::Ending ending = Check({});
  EXPECT_EQ(ending.status, 0) << ending.out << ending.err;
  for (const std::string& line : Split(ending.out, '\n')) {
    if (!Contains(line, "| skipped |")) continue;
    EXPECT_TRUE(line.starts_with("| speed of") || line.starts_with("| sanitizer")) << line;
  }
}

TEST_F(Bundle, AFaultCostsOnlyItsOwnRow) {
  // A crash ends doctor's process, and the table goes on in another.
  SetVariable("EMULATOR_FAIL", "cublasLtMatmul=13,cudaGraphLaunch=700");
  const Command::Ending crashed = Check({"--op=mul", "--op=relu", "--only=op table"});
  EXPECT_EQ(crashed.status, 1);
  for (const char* text : {"    mul(", "    relu(", "GPU | FAILED |", "on the CPU | passed |"}) {
    EXPECT_TRUE(Contains(crashed.out, text));
  }

  // The first row of each process hangs.
  SetVariable("EMULATOR_FAIL", "ncclCommGetAsyncError=7");
  const Command::Ending hung =
      Check({"--op=c_broadcast", "--op=c_allgather", "--only=table on the GPU", "--limit=6"});
  for (const char* text : {"    c_broadcast(", "    c_allgather(", "had not ended after 6 s"}) {
    EXPECT_TRUE(Contains(hung.out, text));
  }

  SetVariable("EMULATOR_FAIL", "");
  SetVariable("EMULATOR_REFUSE", "cublas");
  const Command::Ending refused = Check({"--only=mlp fp32"});
  EXPECT_EQ(refused.status, 1);
  EXPECT_TRUE(Contains(refused.out, "cuBLASLt did not run"));
}

TEST_F(Bundle, NeedsOnlyItsOwnLibrariesAndFailsWithoutAGpu) {
  SetVariable("CUDA_VISIBLE_DEVICES", "");
  const Command::Ending bare = Check({"--op=mul", "--only=op table"});
  EXPECT_EQ(bare.status, 1);
  for (const char* row : {"| GPU | FAILED |", "on the CPU | passed |", "on the GPU | skipped |"}) {
    EXPECT_TRUE(Contains(bare.out, row));
  }

  SetVariable("LD_LIBRARY_PATH", Path("moved here/lib"));
  const std::string loaded =
      Command(Path(""), {"/usr/bin/ldd", Path("moved here/bin/shakedown-trial")}).Wait().out;
  for (const char* name : {"libdnnl", "libprotobuf", "libboost", "libfmt", "libhwy", "libgomp"}) {
    EXPECT_TRUE(Contains(loaded, Path("moved here/lib").string() + "/" + name));
  }
}

}  // namespace
}  // namespace shakedown
