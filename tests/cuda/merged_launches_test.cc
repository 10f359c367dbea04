#include <cmath>
#include <numeric>

#include "base/strings.h"
#include "graph/half_float.h"
#include "ops/backend.h"
#include "runtime/executor.h"
#include "tests/support/emulated_gpu.h"
#include "tests/support/random_loops.h"
#include "tests/support/random_program.h"
#include "tests/support/runner.h"
#include "tuner/doctor/row_runs.h"
#include "tuner/doctor/self_test.h"

namespace shakedown {
namespace {

class EmulatedSteps : public EmulatedGpuTest {
 protected:
  // Of our own kernels, in the graph.
  int CapturedLaunches() const {
    const std::string log = ReadFile(Path("calls"));
    const size_t begin = log.find("cudaStreamBeginCapture");
    const Strings calls = Split(log.substr(begin, log.rfind("cudaStreamEndCapture") - begin), '\n');
    return static_cast<int>(std::ranges::count_if(
        calls, [](const std::string& call) { return call.starts_with("cudaLaunchKernel"); }));
  }

  // Rewrites the cached choices between the GELU epilogue and a kernel of its own.
  void ChooseForGelu(const std::string& choice) const {
    for (const auto& [file, text] : Snapshot(Path("cache"))) {
      if (!Contains(text, "GELU after")) continue;
      const std::string heading = text.substr(0, text.rfind('\n', text.size() - 2) + 1);
      WriteFileAtomically(Path("cache") / file, heading + choice + "\n");
    }
  }
};

FedProgram LinearWithGelu(DType dtype, const char* approximate, const char* outputs) {
  FedProgram row{Parse(fmt::format(R"(feed %x: {0}[3,5,24]  feed %w: {0}[24,16]  feed %b: {0}[16]
      matmul_v2(X=%x, Y=%w) -> (Out=%product)  elementwise_add(X=%product, Y=%b) -> (Out=%sum)
      gelu(X=%sum) {{approximate={1}}} -> (Out=%active)  output [{2}])",
                                   Name(dtype), approximate, outputs))};
  FuseMatmuls(row.program, Ops(), {});
  for (const ValueId feed : row.program.feeds)
    row.feeds.push_back(RandomTensor(row.program.type(feed), feed));
  return row;
}

// Views, swapped state, nested conditional blocks, and optimizer ops that depend on each other.
TEST_F(EmulatedSteps, RandomProgramsKeepTheirMeaning) {
  const TensorType row{DType::kFloat32, {RandomProgram::kRow}};
  for (const bool no_graph : {false, true}) {
    const Backend gpu = CudaBackend({.no_graph = no_graph});
    for (unsigned seed = 0; seed < 60 && !HasFailure(); ++seed) {
      const Program program = RandomProgram(seed).Build();
      SCOPED_TRACE(ToText(program));
      Runner expected(program);
      Runner actual(program, {.kernels = &gpu.kernels, .device = gpu.device.get()});
      for (const char* name : {"p", "q", "r"}) {
        for (Runner* runner : {&expected, &actual})
          runner->SetState(name, RandomTensor(row, *name));
      }
      for (int step = 0; step < 3; ++step) {
        const Tensors feeds = {RandomTensor(row, step)};
        EXPECT_EQ(Difference(actual.Step(feeds), expected.Step(feeds), 1e-4), "");
      }
    }
  }
}

TEST_F(EmulatedSteps, ABiasBecomesTheEpilogueAndSoDoesAGeluIfThatWasFaster) {
  struct Case {
    DType dtype;
    const char* gelu;
    const char* outputs;
    // Where the epilogue was faster.
    int launches;
  };
  for (const Case& each : {Case{DType::kBFloat16, "true", "%active", 0},
                           {DType::kFloat16, "true", "%active, %sum, %x, %w, %b", 0},
                           {DType::kBFloat16, "false", "%active", 1},
                           {DType::kFloat32, "true", "%active", 1},
                           {DType::kBFloat16, "true", "%active, %product", 2}}) {
    const FedProgram row = LinearWithGelu(each.dtype, each.gelu, each.outputs);
    const Tensors expected =
        RunApart(LinearWithGelu(DType::kFloat32, each.gelu, each.outputs), CpuBackend());
    EXPECT_EQ(Difference(RunPlanned(row, CudaBackend({})), expected, 3e-2), "");
    for (const bool fused : {true, false}) {
      ChooseForGelu(fused ? "epilogue" : "separate kernel");
      ClearLog();
      EXPECT_EQ(Difference(RunPlanned(row, CudaBackend({})), expected, 3e-2), "");
      EXPECT_EQ(CapturedLaunches(), std::max(each.launches, fused ? 0 : 1))
          << each.outputs << Name(each.dtype);
    }
  }
}

TEST_F(EmulatedSteps, ARefusedEpilogueIsAFallback) {
  SetVariable("EMULATOR_REFUSE", "epilogue");
  const Backend gpu = CudaBackend({});
  EXPECT_EQ(
      Difference(RunPlanned(LinearWithGelu(DType::kBFloat16, "true", "%active"), gpu),
                 RunApart(LinearWithGelu(DType::kFloat32, "true", "%active"), CpuBackend()), 3e-2),
      "");
  EXPECT_EQ(gpu.device->Fallbacks(),
            (std::vector<Fallback>{
                {"fused_matmul", "cuBLASLt",
                 "it has no algorithm with a bias for bf16[3,5,24] times bf16[24,16]"}}));
}

// A feed that is never written still holds what the algorithms were timed on.
TEST_F(EmulatedSteps, AlgorithmsAreTimedOnNoise) {
  const Program program = Parse(R"(feed %x: bf16[600,64]  feed %w: bf16[64,8]
      matmul_v2(X=%x, Y=%w) -> (Out=%y)  output [%x, %w])");
  const Backend gpu = CudaBackend({});
  const ExecutionPlan plan = PlanExecution({}, program, gpu.kernels);
  const Resources resources;
  Executor executor(plan, *gpu.device, resources, 0);
  for (const ValueId feed : program.feeds) {
    const std::vector<double> numbers = Numbers(executor.main().Read(feed));
    const double squares = std::inner_product(numbers.begin(), numbers.end(), numbers.begin(), 0.0);
    EXPECT_NEAR(squares / static_cast<double>(numbers.size()), 1.0 / 3, 0.04);
  }
}

TEST_F(EmulatedSteps, OneLaunchUpdatesManyParameters) {
  std::string text = "feed %rate: f32[1]\n";
  std::string updates;
  for (int i = 0; i < 20; ++i) {
    text += fmt::format("feed %p{0}: f32[{1}]  feed %g{0}: f32[{1}]\n", i, 1 + 301 * i);
    updates +=
        fmt::format("sgd(Param=%p{0}, Grad=%g{0}, LearningRate=%rate) -> (ParamOut=%q{0})\n", i);
  }
  FedProgram row{Parse(text + updates)};
  for (const Op& op : row.program.ops) row.program.outputs.push_back(op.outputs[0][0]);
  for (const ValueId feed : row.program.feeds)
    row.feeds.push_back(RandomTensor(row.program.type(feed), feed));
  EXPECT_EQ(Difference(RunPlanned(row, CudaBackend({})), RunApart(row, CpuBackend()), 1e-6), "");
  EXPECT_EQ(Calls("cudaLaunchKernel"), 2);
}

// A NaN that a kernel swallowed would hide a diverging run.
TEST_F(EmulatedSteps, ANaNComesThroughAsOnTheCpu) {
  const Backend gpu = CudaBackend({.plain_kernels = true});
  for (const OpRow& row : OpTable()) {
    if (row.must_be_refused) continue;
    FedProgram fed{row.Build(Ops()), row.Inputs()};
    if (fed.feeds.empty() || fed.feeds[0].type.dtype != DType::kFloat32 ||
        fed.feeds[0].type.elements() > 20000)
      continue;
    fed.feeds[0].As<float>().back() = NAN;
    const auto has_nan = [&](const Backend& backend) {
      return std::ranges::any_of(Numbers(RunApart(fed, backend)[0]),
                                 [](double x) { return std::isnan(x); });
    };
    EXPECT_EQ(has_nan(gpu), has_nan(CpuBackend())) << row.text;
  }
}

}  // namespace
}  // namespace shakedown
