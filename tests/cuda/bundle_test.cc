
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

using Bundle = EmulatedGpuTest;

TEST_F(Bundle, RunsFromAnotherFolderOnItsOwnLibraries) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "a sanitized build is far past the bundle's size limit";
#endif
  const fs::path make = TestFile("") / "../tools/bundle/make";
  ASSERT_EQ(Command(Path(""), {make, BuildFolder(), "made"}).Wait().status, 0);
  fs::rename(Path("made"), Path("moved here"));
  const Strings run = {Path("moved here/run"), "--op=mul", "--only=op table", "--only=dp=2"};
  const Command::Ending emulated = Command(Path(""), run).Wait();
  EXPECT_EQ(emulated.status, 0) << emulated.out << emulated.err;
  EXPECT_TRUE(Contains(emulated.out, "| trial gpt2 dp=2 --device=cuda | passed |"));

  SetVariable("CUDA_VISIBLE_DEVICES", "");
  const Command::Ending bare = Command(Path(""), run).Wait();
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
