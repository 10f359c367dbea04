#include <cmath>
#include <nlohmann/json.hpp>

#include "tests/support/emulated_gpu.h"
#include "tests/support/runner.h"
#include "tuner/doctor/self_test.h"

namespace shakedown {
namespace {

using Doctor = CommandTest;

TEST_F(Doctor, PassesOnTheCpuAndSaysWhyThereIsNoGpu) {
  const Command::Ending ending = Run("shakedown doctor --json");
  EXPECT_EQ(ending.status, 0) << ending.out;
  const auto json = nlohmann::json::parse(ending.out);
  ASSERT_EQ(json["tests"].size(), 1U);
  EXPECT_GT(json["tests"][0]["checks"], 2 * std::ssize(Ops().all()));
  EXPECT_TRUE(Contains(json["no_gpu_reason"].get<std::string>(), "CUDA"));

  EXPECT_TRUE(Contains(Run("shakedown doctor --device cuda").err, "UnavailableError"));
  EXPECT_TRUE(Contains(Run("shakedown doctor --op rleu").err, "there is no op 'rleu'"));
}

TEST(SelfTest, AWrongNumberOrANaNNeverPasses) {
  const Tensors right = {Floats({2}, {1, 2})};
  EXPECT_EQ(Difference({Floats({2}, {1, 2.0001})}, right, 1e-4), "");
  EXPECT_EQ(Difference({Floats({2}, {1, 2.01})}, right, 1e-4),
            "element 1 of output 0 is 2.01, not 2");
  EXPECT_NE(Difference({Floats({2}, {1, NAN})}, right, 1e-4), "");
  EXPECT_NE(Difference({Floats({1}, {NAN})}, {Floats({1}, {NAN})}, 1e-4), "");
  const TensorType integer{DType::kInt64, {1}};
  EXPECT_NE(Difference({Tensor(integer, {1000001})}, {Tensor(integer, {1000000})}, 1e-4), "");
}

using EmulatedDoctor = EmulatedGpuTest;

TEST_F(EmulatedDoctor, TheOpTableGivesTheCpusAnswers) {
  const Command::Ending ending = Run("shakedown doctor --device cuda");
  EXPECT_EQ(ending.status, 0) << ending.out << ending.err;
  for (const char* line : {"GPU 3", "cuBLASLt", "cuDNN", "NCCL", "Kernels on cuda"}) {
    EXPECT_TRUE(Contains(ending.out, line));
  }
  for (const char* call : {"cublasLtMatmul", "cudnnBackendExecute", "ncclAllReduce"}) {
    EXPECT_GT(Calls(call), 0) << call;
  }
}

TEST_F(EmulatedDoctor, TheOpTableNeedsNoGraph) {
  const Command::Ending ending = Run("shakedown doctor --device cuda --no_graph --precision fp32");
  EXPECT_EQ(ending.status, 0) << ending.out << ending.err;
  EXPECT_GT(Calls("cudaLaunchKernel"), 0);
  EXPECT_EQ(Calls("cudaGraphLaunch"), 0);
}

TEST_F(EmulatedDoctor, AFailingLibraryFailsItsRows) {
  SetVariable("EMULATOR_FAIL", "cublasLtMatmul=13");
  const Command::Ending ending = Run("shakedown doctor --device cuda --op mul --op relu");
  EXPECT_EQ(ending.status, 1);
  EXPECT_TRUE(Contains(ending.out, "FAILED mul("));
  EXPECT_FALSE(Contains(ending.out, "FAILED relu("));
}

}  // namespace
}  // namespace shakedown
