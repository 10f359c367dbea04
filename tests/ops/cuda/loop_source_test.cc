// Has the real NVRTC compile the kernels of fused loops. Nothing runs.

#include "ops/fusion/cuda/loop_source.h"

#include <set>

#include "ops/registries.h"
#include "tests/support/assertions.h"
#include "tests/support/command.h"
#include "tests/support/random_loops.h"
#include "tuner/models/model.h"
#include "tuner/parallel/interim_ops.h"
#include "tuner/parallel/parallelize.h"

namespace shakedown::cuda {
namespace {

std::set<std::string> SourcesOf(const Program& program) {
  std::set<std::string> sources;
  for (const Op& op : program.ops) {
    if (op.def->name != "fusion") continue;
    const Loop loop = Loop::Of({program, op});
    for (const KernelSource& kernel :
         KernelsOf(loop, {.tensors = std::vector<const void*>(loop.nodes.size())}))
      sources.insert(kernel.text);
  }
  return sources;
}

TEST(LoopSource, CompilesForRandomPrograms) {
  constexpr std::array kTypes = {DType::kFloat32, DType::kBFloat16, DType::kFloat16};
  for (unsigned seed = 0; seed < 12; ++seed) {
    for (const std::string& source :
         SourcesOf(Fused(RandomLoops(seed, kTypes.at(seed % 3)).Build().program)))
      EXPECT_FALSE(CompileKernel(source, seed % 2 == 0 ? 80 : 90).empty());
  }
  EXPECT_ERROR(kExternal, "--no_fusion", CompileKernel("not C++", 90));
}

TEST(LoopSource, HasWideAccessesAndNoSpillsInTheBuiltInModels) {
  if (!fs::exists(SHAKEDOWN_CUOBJDUMP)) GTEST_SKIP() << "there is no cuobjdump";
  const OpRegistry ops = WithInterimOps(AllOps());
  const ScratchFolder folder;
  for (const ModelSpec& spec : {ModelSpec{"gpt2", 2, 768, 12, 1024, 512, 0.1, 16},
                                {"llama", 2, 4096, 32, 1024, 512, 0, 8}}) {
    const Program step =
        Fused(Parallelize(BuildModel(spec, ops), {}, {.precision = DType::kBFloat16}, ops)
                  .programs[0]
                  .main);
    int wide = 0;
    for (const std::string& source : SourcesOf(step)) {
      WriteFileAtomically(folder.path() / "loop.cubin", CompileKernel(source, 90));
      const std::string code =
          Command(folder.path(),
                  {"/usr/bin/env", "PATH=" + fs::path(SHAKEDOWN_CUOBJDUMP).parent_path().string(),
                   SHAKEDOWN_CUOBJDUMP, "-sass", "loop.cubin"})
              .Wait()
              .out;
      ASSERT_TRUE(Contains(code, "STG"));
      const std::string kernel = source.substr(source.find("struct Arguments"));
      EXPECT_FALSE(Contains(code, "STL")) << kernel;
      if (!Contains(kernel, "Share<8") && !Contains(kernel, "Share<4")) continue;
      ++wide;
      EXPECT_TRUE(Contains(code, "STG.E.128")) << kernel;
      EXPECT_TRUE(!Contains(kernel, "share.Load") || Contains(code, "LDG.E.128") ||
                  Contains(code, "LD.E.128"))
          << kernel;
    }
    EXPECT_GE(wide, 4);
  }
}

}  // namespace
}  // namespace shakedown::cuda
