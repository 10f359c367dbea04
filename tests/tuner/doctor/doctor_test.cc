#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "base/strings.h"
#include "tests/support/emulated_gpu.h"
#include "tests/support/runner.h"
#include "tuner/doctor/row_runs.h"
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

TEST_F(Doctor, RecordsEachRowAsItStartsAndEndsAndCanGoOnFromAnother) {
  ASSERT_EQ(Run("shakedown doctor --device cpu --op mul --progress rows").status, 0);
  ASSERT_EQ(Run("shakedown doctor --device cpu --op mul --progress rows --first_row 1").status, 0);
  std::string events;
  for (const std::string& line : Split(ReadFile(Path("rows")), '\n')) {
    if (line.empty()) continue;
    const auto event = nlohmann::json::parse(line);
    events +=
        fmt::format("{}{}", event["outcome"].is_null() ? "(" : ")", event["index"].get<int>());
  }
  EXPECT_EQ(events, "(0)0(1)1(1)1");
  EXPECT_TRUE(Contains(Run("shakedown doctor --op mul --first_row 2").err, "only 2 rows"));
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

TEST_F(EmulatedDoctor, AFallbackFailsOnlyWhereTheLibraryShouldHaveRun) {
  const std::string attention = "shakedown doctor --device cuda --op scaled_dot_product_attention";
  SetVariable("EMULATOR_REFUSE", "cublas,cudnn");
  const Command::Ending fp32 = Run(attention + " --precision fp32 --first_row 4");
  EXPECT_EQ(fp32.status, 0) << fp32.out;
  EXPECT_TRUE(Contains(fp32.out, "As expected, cuDNN did not run scaled_dot_product_attention:"));

  const Command::Ending bf16 = Run(attention + " --precision bf16 --op mul --op conv2d --json");
  EXPECT_EQ(bf16.status, 1);
  std::string messages;
  const auto json = nlohmann::json::parse(bf16.out);
  for (const auto& failure : json["tests"][0]["failures"])
    messages += failure["message"].get<std::string>();
  for (const char* text : {"cuBLASLt did not run mul", "cuDNN did not run conv2d_grad",
                           "cuDNN did not run scaled_dot_product_attention_grad"}) {
    EXPECT_TRUE(Contains(messages, text));
  }
  // Our own kernels gave the right numbers in their place.
  EXPECT_FALSE(Contains(messages, "element"));
}

TEST_F(EmulatedDoctor, NcclsLogStaysOutOfTheJsonAndCollectivesShareACommunicator) {
  SetVariable("NCCL_DEBUG", "INFO");
  const Command::Ending ending =
      Run("shakedown doctor --device cuda --op c_broadcast --op c_allgather --json");
  EXPECT_EQ(nlohmann::json::parse(ending.out)["passed"], true);
  EXPECT_TRUE(Contains(ending.err, "NCCL version"));
  EXPECT_EQ(Calls("ncclCommInitRankConfig"), 1);
}

TEST_F(EmulatedDoctor, NcclRegistersNoGraphBuffersUnlessTheUserAsks) {
  SetVariable("NCCL_SOCKET_IFNAME", "lo");
  SetVariable("NCCL_GRAPH_REGISTER", "1");
  const Backend gpu = CudaBackend({});
  JoinAlone(gpu);
  EXPECT_STREQ(std::getenv("NCCL_GRAPH_REGISTER"), "1");
  unsetenv("NCCL_GRAPH_REGISTER");
  JoinAlone(gpu);
  EXPECT_STREQ(std::getenv("NCCL_GRAPH_REGISTER"), "0");
}

TEST_F(EmulatedDoctor, AGpuThatCannotBeUsedFailsUnlessOnlyTheCpuIsTested) {
  SetVariable("EMULATOR_FAIL", "cudaGetDeviceCount=35");
  const Command::Ending ending = Run("shakedown doctor --op relu");
  EXPECT_EQ(ending.status, 1);
  EXPECT_TRUE(Contains(ending.out, "FAILED: this host has a GPU that cannot be used"));
  EXPECT_EQ(Run("shakedown doctor --op relu --device cpu").status, 0);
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
